# A crate with a build script, a dependency from Debian and a documentation test.
mkdir src .cargo
cat > .cargo/config.toml <<'END'
source.crates-io.replace-with = "debian"
source.debian.directory = "/usr/share/cargo/registry"
END
cat > Cargo.toml <<'END'
package = {name = "shop", version = "1.0.0", edition = "2021"}
dependencies.itoa = "1"
END
echo 'fn main() { println!("cargo:rustc-env=CURRENCY=EUR"); }' > build.rs
cat > src/lib.rs <<'END'
/// ```
/// assert_eq!(shop::price(1), "2 EUR");
/// ```
pub fn price(number: u32) -> String {
    format!("{} {}", itoa::Buffer::new().format(2 * number), env!("CURRENCY"))
}

#[test]
fn in_a_thread() {
    assert_eq!(std::thread::spawn(|| price(21)).join().unwrap(), "42 EUR");
}
END
echo 'fn main() { println!("{}", shop::price(21)); }' > src/main.rs
cargo test --offline --quiet | sed 's/; finished in.*//; /^all doctests ran/d'
cargo run --offline --quiet
