"""Python, JavaScript, TypeScript, Go and Rust as syntax trees: which functions and declarations a change touches."""
