"""Entry point of the `hornbeam` command."""

from hornbeam.cli.interrupts import exit_on_interrupt


def run() -> None:
    """Run the command-line interface with Ctrl-C handling installed."""
    with exit_on_interrupt():
        from hornbeam.cli.main import main  # imported late so that Ctrl-C is handled during the import

        main()


if __name__ == "__main__":
    run()
