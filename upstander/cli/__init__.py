"""The command line. Nothing slow is imported until Ctrl-C can be caught."""

import os
import signal
import sys


def main() -> None:
    # Threads that spin while they wait are many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    # This also undoes a shell's starting of background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        from upstander_common.garbage import collect_seldom

        collect_seldom()
        from upstander.cli.commands import run

        run()
    except (KeyboardInterrupt, Exception) as error:
        # A library that is interrupted while it loads often raises an error of its own.
        if interrupted:
            sys.exit(128 + signal.SIGINT)
        from upstander_common.missing import not_installed
        from upstander_detector.model.compute import is_out_of_memory

        if isinstance(error, ModuleNotFoundError):
            problem = str(not_installed("this command", error))
        elif is_out_of_memory(error):
            problem = "the GPU ran out of memory. Free some, or use --device cpu."
        else:
            raise
        print(f"Error: {problem}", file=sys.stderr)
        sys.exit(1)
