use envfile::{tidy, Options};

#[test]
fn export_comes_first() {
    let mut options = Options::default();
    options.export = true;
    assert_eq!(tidy("host=db", &options), "export HOST=db");
}
