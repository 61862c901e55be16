"""Tries a range of seeds, with the checks that are on in every test. Exits 1 if any fails."""

import faulthandler
import sys
import traceback
from collections import Counter

import pytest

from support.claims import check_claims
from support.fallbacks import forbid_hidden_faults
from support.fuzzing.trials import trial

_SECONDS_TO_A_HANG = 300

faulthandler.enable()
counts, patch = Counter(), pytest.MonkeyPatch()
check_claims(patch)
forbid_hidden_faults(patch)
for seed in range(*map(int, sys.argv[1:])):
    faulthandler.dump_traceback_later(_SECONDS_TO_A_HANG, exit=True)
    try:
        counts += trial(seed)
    except (Exception, pytest.fail.Exception):
        traceback.print_exc()
        counts["failures"] += 1
    print(f"up to seed {seed}: {dict(counts)}", flush=True)
sys.exit(counts["failures"] > 0)
