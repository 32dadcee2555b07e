"""Run the daemon as a child, and start it again whenever it ends.

Android's init would do that too, but it counts the exits, and five in four minutes make the system
roll back its updates. So init starts this once, as a oneshot service, and never sees them. To stop
the service init signals its process group, which ends both processes.
"""

import logging
import os
import time

FIRST_PAUSE = 5  # seconds, as init's own
LONGEST_PAUSE = 60  # each try reads gigabytes of model
HEALTHY_RUN = 600  # longer than a cold load, so that a crash at the end of one still backs off


def fork_for_ever() -> None:
    """Return in each new child, and never in the parent."""
    pause = FIRST_PAUSE
    while True:
        started = time.monotonic()
        try:
            child = os.fork()
        except OSError as error:
            outcome = f"could not be started ({error.strerror})"
        else:
            if child == 0:
                return
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            outcome = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        if time.monotonic() - started > HEALTHY_RUN:
            pause = FIRST_PAUSE
        report(f"The daemon {outcome}. Starting it again in {pause} s.")
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def report(message: str) -> None:
    from rkagent_server.host.logs import configure_logging

    configure_logging("auto", "error")
    logging.error("%s", message)


if __name__ == "__main__":
    fork_for_ever()
    # Only now, so that the parent stays small and holds nothing that could crash it.
    from rkagent_server.cli.server import main

    main()
