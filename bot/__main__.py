"""The entry point of the `threadhand` command."""

import gc


def main() -> None:
    # Imported modules are never freed. Freezing them keeps the garbage collector from scanning them again and again.
    gc.disable()
    from bot.cli.main import build_cli

    cli = build_cli()
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    cli()


if __name__ == "__main__":
    main()
