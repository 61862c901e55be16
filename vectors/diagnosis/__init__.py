"""Why a witness disagrees: `witness_diff` finds where, and `causes` tries the `usual_mistakes`."""
