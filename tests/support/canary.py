"""Searches a guest, from inside, for a secret."""

# The canary goes in as two halves, or the search would find its own source.
SEARCH = """
import gc, glob, os, sys
def texts():
    yield repr(os.environ) + repr(sys.argv)
    for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline") + glob.glob("/tmp/*"):
        try: yield open(path, errors="replace").read()
        except OSError: pass
    for holder in gc.get_objects():
        yield from (item for item in gc.get_referents(holder) if type(item) is str)
any(head in text and text.partition(head)[2].startswith(tail) for text in texts())
"""


def finds(box, canary):
    return box.run(SEARCH, {"head": canary[:16], "tail": canary[16:]}).value
