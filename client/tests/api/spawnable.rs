//! Compiles only if the library's futures can be passed to `tokio::spawn`.

use sandgate_client::{Backend, Client, Sandbox, SandboxSpec};

macro_rules! spawnable {
    ($($name:ident: $kind:ty),* => $call:expr) => {
        const _: () = {
            fn _check($($name: $kind),*) {
                tokio::spawn(async move { drop($call.await) });
            }
        };
    };
}

spawnable!(client: Client, spec: SandboxSpec => client.create(spec));
spawnable!(client: Client, spec: SandboxSpec => client.managed(spec, async |sandbox| sandbox.destroy().await));
spawnable!(client: Client => client.pull("", "", drop));
spawnable!(client: Client => client.list(&[("", "")]));
spawnable!(sandbox: Sandbox => sandbox.exec(""));
spawnable!(sandbox: Sandbox => sandbox.attach("", 0));
spawnable!(sandbox: Sandbox => sandbox.process("").write(""));
spawnable!(sandbox: Sandbox => sandbox.process("").signal(1));
spawnable!(sandbox: Sandbox => sandbox.connect(1));
spawnable!(sandbox: Sandbox => sandbox.write_file("", ""));
spawnable!(sandbox: Sandbox => sandbox.put_files([("", "")]));
spawnable!(sandbox: Sandbox => sandbox.read_file(""));
spawnable!(sandbox: Sandbox => sandbox.get_files([""]));
spawnable!(sandbox: Sandbox => sandbox.list_dir(""));
spawnable!(sandbox: Sandbox => sandbox.edit_file("", "", "", false));
spawnable!(sandbox: Sandbox => sandbox.as_user("").move_path("", ""));
spawnable!(sandbox: Sandbox => sandbox.upload_dir("", ""));
spawnable!(sandbox: Sandbox => sandbox.download_dir("", ""));
spawnable!(sandbox: Sandbox => Backend::new(sandbox).execute("", None));
