import signal
import subprocess
import sys

SCRIPT = """
import signal, time
from platform.common import shutdown

shutdown.SIGTERM_TIMEOUT_SECONDS = 0.1
with shutdown.defer_shutdown():
    signal.raise_signal(signal.SIGTERM)
    print("deferred", flush=True)
    time.sleep(60)
"""


def test_defer_shutdown_exits_after_sigterm_even_if_the_block_hangs():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=30)
    assert (process.returncode, process.stdout) == (128 + signal.SIGTERM, "deferred\n")
