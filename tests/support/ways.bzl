"""Runs a test that is compiled once in several configurations."""

NO_RSEQ = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}

# Heeded by ISOLATED_TEST.
UNPRIVILEGED = {"BATON_TEST_UNPRIVILEGED": "1"}

def _every_scheduler():
    ways = {}
    for slots in ["1", "2", "16"]:
        for pinning in ["on", "off"]:
            name = "slots_{}_pinning_{}".format(slots, pinning)
            env = {"BATON_SLOTS": slots, "BATON_PINNING": pinning}
            ways[name] = env
            ways[name + "_no_rseq"] = dict(env, **NO_RSEQ)
    return ways

# 1, 2 and 16 slots, pinned and not, with rseq and without.
EVERY_SCHEDULER = _every_scheduler()

def test_ways(test, ways, size = "small", tags = []):
    """Declares TEST_WAY for each way.

    Args:
      test: the name of a baton_test in this package.
      ways: for each way's name, its environment variables.
      size: of each new test.
      tags: for the new tests.
    """
    for way, env in ways.items():
        # Under ThreadSanitizer, which never uses rseq, these show nothing new.
        repeats = env == UNPRIVILEGED or way.endswith("_no_rseq") and way.replace("_no_rseq", "", 1) in ways
        native.sh_test(
            name = test + "_" + way,
            srcs = [test],
            env = env,
            size = size,
            # The sandbox has only one user.
            tags = ["no-sandbox"] + tags + (["no-tsan"] if repeats else []),
        )
