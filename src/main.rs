fn main() -> std::process::ExitCode {
    openshell::cli::main()
}
