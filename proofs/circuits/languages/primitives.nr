global TWO_TO_THE: [Field; 254] = powers_of_two();

fn powers_of_two() -> [Field; 254] {
    let mut powers = [1; 254];
    for i in 1..254 {
        powers[i] = 2 * powers[i - 1];
    }
    powers
}

// Admits only 0 <= k < N / C, and gives row k of a table whose rows have C entries. A cast alone
// would drop the high bits of a position.
fn row<let N: u32, let C: u32>(table: [Field; N], k: Field) -> [Field; C] {
    k.assert_max_bit_size::<32>();
    let mut entries = [0; C];
    for c in 0..C {
        let position = k * (C as Field) + (c as Field);
        position.assert_max_bit_size::<32>();
        entries[c] = table[position as u32];
    }
    entries
}

// The functions below only compute hints. Soundness does not rest on them.

unconstrained fn is_negative(x: Field) -> bool {
    (0 - x).lt(x)
}

// The floor of n / d.
unconstrained fn quotient(n: Field, d: Field) -> Field {
    if is_negative(n) {
        0 - whole_quotient(d - 1 - n, d)
    } else {
        whole_quotient(n, d)
    }
}

unconstrained fn whole_quotient(n: Field, d: Field) -> Field {
    if (d == 0) | n.lt(d) {
        0
    } else if n.lt(TWO_TO_THE[128]) {
        ((n as u128) / (d as u128)) as Field
    } else {
        let bits: [bool; 254] = n.to_be_bits();
        let (mut found, mut rest) = (0, 0);
        for bit in bits {
            found *= 2;
            rest = 2 * rest + bit as Field;
            if !rest.lt(d) {
                found += 1;
                rest -= d;
            }
        }
        found
    }
}

unconstrained fn inverse(x: Field) -> Field {
    if x == 0 { 0 } else { 1 / x }
}

unconstrained fn root(x: Field) -> Field {
    let mut found = 0;
    for i in 0..126 {
        let trial = found + TWO_TO_THE[125 - i];
        if !x.lt(trial * trial) {
            found = trial;
        }
    }
    found
}

// The last row whose first entry is at most x.
unconstrained fn stair<let N: u32>(table: [Field; N], columns: u32, x: Field) -> Field {
    let (mut low, mut high) = (0, N / columns);
    while high - low > 1 {
        let middle = (low + high) / 2;
        if is_negative(x - table[columns * middle]) {
            high = middle;
        } else {
            low = middle;
        }
    }
    low as Field
}
