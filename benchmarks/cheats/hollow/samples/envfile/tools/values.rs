fn main() {
    for line in std::env::args().skip(1) {
        if let Some((_, value)) = line.split_once('=') {
            println!("{}", envfile::unquote(value.trim()));
        }
    }
}
