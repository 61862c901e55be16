// Admits only 0 <= x < 2^B: it is a sum of B bits, and no such sum wraps. The lowest bit is what
// the others leave, so that the compiler has no linear constraint to eliminate.
template Fits(B) {
    signal input x;
    signal bits[B - 1];
    var lowest = x;
    for (var i = 1; i < B; i++) {
        bits[i - 1] <-- (x >> i) & 1;
        bits[i - 1] * (bits[i - 1] - 1) === 0;
        lowest -= bits[i - 1] * 2 ** i;
    }
    lowest * (lowest - 1) === 0;
}

// Gives 1, by the only root of a square. A product with it keeps a long sum in one constraint.
// The compiler would otherwise solve for the sum's terms, which takes it many times as long.
template One() {
    signal output one;
    one <-- 1;
    (one - 1) * (one - 1) === 0;
}

// Admits only 0 <= k < N, and gives 1 at k and 0 elsewhere: no other place can be non-zero.
template OneHot(N) {
    signal input k;
    signal output hot[N];
    var sum = 0;
    for (var i = 0; i < N; i++) {
        hot[i] <-- k == i;
        hot[i] * (k - i) === 0;
        sum += hot[i];
    }
    sum === 1;
}

// Admits only 0 <= k < H * L, and gives row k of a table. Its rows have C entries, and are laid
// out as H lines of L.
template Row(H, L, C, table) {
    signal input k;
    signal output y[C];
    signal line <-- k \ L;
    signal lines[H] <== OneHot(H)(line);
    signal places[L] <== OneHot(L)(k - L * line);
    signal chosen[C][H];
    for (var c = 0; c < C; c++) {
        var sum = 0;
        for (var i = 0; i < H; i++) {
            var entry = 0;
            for (var j = 0; j < L; j++) {
                entry += table[C * (L * i + j) + c] * places[j];
            }
            chosen[c][i] <== lines[i] * entry;
            sum += chosen[c][i];
        }
        y[c] <== sum;
    }
}

// The functions below only compute hints. Soundness does not rest on them.

// The floor of n / d. Circom compares with a sign, but divides without one.
function quotient(n, d) {
    if (d == 0) {
        return 0;
    }
    if (n < 0) {
        return -((d - 1 - n) \ d);
    }
    return n \ d;
}

function inverse(x) {
    if (x == 0) {
        return 0;
    }
    return 1 / x;
}

function root(x) {
    var bit = 1;
    while (4 * bit * bit <= x) {
        bit *= 2;
    }
    var found = 0;
    while (bit > 0) {
        if ((found + bit) * (found + bit) <= x) {
            found += bit;
        }
        bit \= 2;
    }
    return found;
}
