use stockade_acp::{Client, Error};

fn main() {
    let endless_line = std::io::repeat(b'x');
    let client = Client::builder().connect(endless_line, std::io::sink());
    assert!(matches!(client, Err(Error::Limit { .. })));
}
