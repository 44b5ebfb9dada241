use envfile::{tidy, Options};

fn main() {
    let mut options = Options::default();
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--export" => options.export = true,
            line => println!("{}", tidy(line, &options)),
        }
    }
}
