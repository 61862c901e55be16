// y = Relu(x @ w + b) on FP16x16 mantissas, in fixtensor's `floor` arithmetic.
//
// Values are Fields, as a product of two mantissas does not fit an i64. Every one is range-checked,
// so sums stay below 2^67, and what holds in the field holds in the integers.

global ONE: Field = 65536;
global LARGEST: Field = 4294967294;

// Holds only for finite mantissas: |value| <= 2^32 - 2.
fn assert_in_range(value: Field) {
    (LARGEST + value).assert_max_bit_size::<33>();
    (LARGEST - value).assert_max_bit_size::<33>();
}

// Holds only if quotient = floor(numerator / 2^16). Without the bound on the remainder, a prover
// could hand in (quotient + 1, remainder - 2^16); without that on the quotient, any remainder.
fn assert_rescaled(numerator: Field, quotient: Field, remainder: Field) {
    assert(numerator == quotient * ONE + remainder);
    remainder.assert_max_bit_size::<16>();
    assert_in_range(quotient);
}

// The value must be known to be in range, so that the cast loses nothing.
fn relu(value: Field) -> Field {
    if (value + LARGEST) as u64 > LARGEST as u64 {
        value
    } else {
        0
    }
}

// The prover supplies the quotient q and remainder r of each rescale.
fn main(
    x: [[Field; 3]; 1],
    w: pub [[Field; 2]; 3],
    b: pub [Field; 2],
    q: [[Field; 2]; 1],
    r: [[Field; 2]; 1],
) -> pub [[Field; 2]; 1] {
    let mut y = [0; 2];
    for i in 0..3 {
        assert_in_range(x[0][i]);
    }
    for j in 0..2 {
        assert_in_range(b[j]);
        let mut sum = b[j] * ONE;
        for i in 0..3 {
            assert_in_range(w[i][j]);
            sum += x[0][i] * w[i][j];
        }
        assert_rescaled(sum, q[0][j], r[0][j]);
        y[j] = relu(q[0][j]);
    }
    [y]
}
