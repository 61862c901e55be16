"""The words that each language of circuits does not allow as names."""

_CIRCOM = """assert bus circom component custom else extern_c for function if include input log
main output parallel pragma public return signal template var while"""
CIRCOM_KEYWORDS = frozenset(_CIRCOM.split())

_NOIR = """as assert assert_eq bool break call_data comptime constrain constrained continue
contract crate dep else enum false fn for global if impl in let loop match mod mut pub quote return
return_data self str struct super trait true type unchecked unconstrained unsafe use where while"""
NOIR_KEYWORDS = frozenset(_NOIR.split())
