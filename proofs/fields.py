"""Prime fields, and signed integers within them."""

import contextlib
from dataclasses import dataclass

from mpmath.libmp import isprime

from fixtensor.fixedpoint.errors import InvalidValueError, RangeError
from fixtensor.fixedpoint.public import public

_WIDEST = 4096
WRAP_ADVICE = "choose a larger field, or a format with fewer bits"


@public("fixtensor.vectors")
@dataclass(frozen=True)
class Field:
    """The integers modulo an odd prime. The upper half of the residues stand for negatives.

    `prime_field` makes one, and checks the prime.

    Args:
        name: What messages and folders call it.
        prime: The modulus.

    >>> import fixtensor as ft
    >>> ft.vectors.prime_field("mersenne31")
    Field(name='mersenne31', prime=2147483647)
    """

    name: str
    prime: int

    @property
    def largest(self) -> int:
        """The largest magnitude that has a residue of its own in both signs."""
        return self.prime // 2

    def encode(self, value: int) -> int:
        """The residue that stands for an integer. One that would wrap is an error.

        Args:
            value: A signed integer, such as a mantissa.

        >>> import fixtensor as ft
        >>> ft.vectors.prime_field(101).encode(-3)
        98
        """
        if abs(value) > self.largest:
            raise self.wrap_error("a value", value)
        return value % self.prime

    def decode(self, residue: int) -> int:
        """The signed integer that a residue stands for.

        Args:
            residue: An integer from 0 to below the prime.

        >>> import fixtensor as ft
        >>> ft.vectors.prime_field(101).decode(98)
        -3
        """
        if not 0 <= residue < self.prime:
            raise InvalidValueError(
                f"{residue} is no element of {self.name}; name the field that it belongs to"
            )
        return residue - self.prime if residue > self.largest else residue

    def wrap_error(self, what: str, value: int) -> RangeError:
        """The error to raise for an integer that would wrap in this field.

        Args:
            what: What the message calls the integer.
            value: The integer.

        >>> import fixtensor as ft
        >>> str(ft.vectors.prime_field(101).wrap_error("a sum", 60)).split(";")[0]
        'a sum of 6 bits and a sign would wrap in the 7-bit field 101'
        """
        return RangeError(
            f"{what} of {value.bit_length()} bits and a sign would wrap in the "
            f"{self.prime.bit_length()}-bit field {self.name}; {WRAP_ADVICE}"
        )


_PRIMES = {
    "bn254": 0x30644E72E131A029B85045B68181585D2833E84879B9709143E1F593F0000001,
    "bls12-381": 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001,
    "stark252": 2**251 + 17 * 2**192 + 1,
    "goldilocks": 2**64 - 2**32 + 1,
    "babybear": 2**31 - 2**27 + 1,
    "koalabear": 2**31 - 2**24 + 1,
    "mersenne31": 2**31 - 1,
    # Each curve's base field, as circom names them; it is the other curve's scalar field.
    "pallas": 0x40000000000000000000000000000000224698FC094CF91B992D30ED00000001,
    "vesta": 0x40000000000000000000000000000000224698FC0994A8DD8C46EB2100000001,
}
FIELDS = {name: Field(name, prime) for name, prime in _PRIMES.items()}
_ALIASES = {"bn128": "bn254", "bls12381": "bls12-381", "m31": "mersenne31"}


def prime_field(field: Field | str | int) -> Field:
    """The field with this name or this odd prime.

    Args:
        field: `bn254`, `bls12-381`, `stark252`, `goldilocks`, `babybear`, `koalabear`,
            `mersenne31`, `pallas` or `vesta`; or a prime, as an int or in decimal or 0x digits.

    >>> import fixtensor as ft
    >>> ft.vectors.prime_field("babybear").prime
    2013265921
    """
    if isinstance(field, Field):
        return _checked(field)
    if isinstance(field, str):
        name = field.lower().replace("_", "-")
        if known := FIELDS.get(_ALIASES.get(name, name)):
            return known
        with contextlib.suppress(ValueError):
            field = int(field, 0)
    if type(field) is not int:
        raise InvalidValueError(
            f"unknown field {field!r}; choose one of {', '.join(FIELDS)}, or give an odd prime"
        )
    if field.bit_length() > _WIDEST:
        raise InvalidValueError(f"a field's prime can have at most {_WIDEST} bits")
    if field < 3 or not isprime(field):
        raise InvalidValueError(f"{field} is not an odd prime, so it gives no field")
    named = (known for known in FIELDS.values() if known.prime == field)
    return next(named, Field(str(field), field))


def _checked(field: Field) -> Field:
    """A field may have a name of its own, but not another's."""
    prime_field(field.prime)
    try:
        named = prime_field(field.name)
    except InvalidValueError:
        if field.name.isdecimal():
            raise
        return field
    if named.prime != field.prime:
        raise InvalidValueError(f"the prime of {field.name} is {named.prime}, not {field.prime}")
    return field
