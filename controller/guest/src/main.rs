mod limits;
mod workers;

fn main() {}
