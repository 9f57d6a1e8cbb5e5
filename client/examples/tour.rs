use futures_util::StreamExt;
use sandgate_client::{Client, Command, Error, Event, SandboxSpec};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    println!("{}", tour("python:3.13-slim").await?);
    Ok(())
}

pub async fn tour(image: &str) -> Result<String, Error> {
    let client = Client::from_env()?;
    let spec = SandboxSpec::new(image).mem_limit("512m");

    // The sandbox is destroyed however the closure ends.
    let work = client.managed(spec, async |sandbox| {
        sandbox.write_file("double.py", "print(2 * int(input()))").await?;
        let output = sandbox.exec(Command::argv(["python", "double.py"]).stdin("21")).await?;

        let mut process = sandbox.spawn("seq 3; exit 7").await?;
        while let Some(event) = process.next().await {
            match event? {
                Event::Stdout(chunk) => print!("{}", String::from_utf8_lossy(&chunk.data)),
                Event::Exit(exit) => println!("exit code {}", exit.code),
                _ => {}
            }
        }
        Ok(output.text().into_owned())
    });
    work.await
}
