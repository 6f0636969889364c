"""`labelclean demo`."""

import labelclean
from labelclean.cli import options
from labelclean.cli.detect import show
from labelclean.cli.terminal import Terminal
from labelclean.settings import EmbedOptions

EXAMPLES = options.examples("labelclean demo", "labelclean demo --rate 0.4 --seed 1")


@options.command(embedding=options.embed_options, terminal=options.terminal_options)
def run(
    *,
    out: options.Out = None,
    rate: options.Rate = 0.1,
    seed: options.Seed = 0,
    embedding: EmbedOptions,
    terminal: Terminal,
) -> None:
    """See it work: plant errors in 1,797 handwritten digits, and find them."""
    result = labelclean.demo(out=out, rate=rate, seed=seed, embedding=embedding, observer=terminal)
    show(result, terminal)
    terminal.say(f"To see the pictures, open {result.out / 'report.html'}")
    terminal.finish(result.summary, "labelclean", "detect", "YOUR_FOLDER")
