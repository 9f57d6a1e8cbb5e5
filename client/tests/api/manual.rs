#[allow(dead_code, reason = "its `main` runs as an example")]
#[path = "../../examples/tour.rs"]
mod example;

#[tokio::test]
async fn the_manuals_example_runs() {
    assert_eq!(example::tour(&crate::image()).await.unwrap(), "42\n");
}

#[test]
fn the_manual_shows_the_example_as_it_is() {
    assert!(include_str!("../../../docs/rust.md").contains(include_str!("../../examples/tour.rs")));
}
