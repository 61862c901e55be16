import json
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import fixtensor as ft
from fixtensor import receipts, vectors
from support.cli import fixtensor
from support.receipts import SCHEMA, X, layers, resealed

# The first key of RFC 8032, section 7.1.
SEED = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"
PUBLIC = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
KEY, OTHER = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(SEED)), Ed25519PrivateKey.generate()
RUN = "run", "a.onnx", "x.npy", "--receipt", "r.json"


def write_private(name, key, form=forms.PrivateFormat.PKCS8, lock=None):
    Path(name).write_bytes(
        key.private_bytes(forms.Encoding.PEM, form, lock or forms.NoEncryption())
    )


def write_public(name, key):
    spelled = forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo
    Path(name).write_bytes(key.public_key().public_bytes(*spelled))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    onnx.save(layers(), "a.onnx")
    write_private("key.pem", KEY)
    write_private("key", KEY, forms.PrivateFormat.OpenSSH)
    write_public("public.pem", KEY)
    write_public("other.pem", OTHER)
    line = KEY.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    Path("key.pub").write_bytes(line + b" someone@somewhere\r\n")


def verified(*options, name="r.json", status=0):
    return fixtensor(
        "verify", name, "--model", "a.onnx", "--input", "x.npy", *options, status=status
    ).output


@pytest.mark.parametrize("private", ["key", "key.pem"])
def test_a_signature_is_that_of_the_docs(private):
    fixtensor(*RUN, "--sign", private)
    document = json.loads(Path("r.json").read_text())
    jsonschema.validate(document, SCHEMA)
    value = KEY.sign(f"fixtensor-receipt {document['root']}".encode()).hex()
    assert document.pop("signature") == {"algorithm": "Ed25519", "key": PUBLIC, "value": value}
    assert document == receipts.run(ft.Session("a.onnx"), {"x": X})[1].document


@pytest.mark.parametrize("public", ["key.pub", "public.pem", PUBLIC, PUBLIC.upper()])
def test_verify_names_the_signer_only_once_it_has_checked(public):
    fixtensor(*RUN, "--sign", "key")
    assert f"signed by {PUBLIC}" in verified("--key", public)
    assert "was not checked" in verified() and PUBLIC not in verified()


def test_what_a_key_refuses():
    fixtensor(*RUN)
    assert "is not signed" in verified("--key", "key.pub", status=1)
    assert "signature" not in verified()
    receipt = receipts.Receipt.load("r.json")
    receipt.signed(OTHER).save("r.json")
    assert f"and not {PUBLIC}" in verified("--key", "key.pub", status=1)
    assert receipts.diff(receipt, "r.json") == []

    signed = receipt.signed(OTHER).signed(KEY)
    _, elsewhere = receipts.run(ft.Session("a.onnx"), {"x": X * 2})
    moved = elsewhere.document | {"signature": signed.document["signature"]}
    with pytest.raises(vectors.MismatchError, match="the signature is false"):
        receipts.verify(receipts.Receipt(moved), "a.onnx", {"x": X * 2}, key=PUBLIC)
    signed.check_signature(KEY.public_key())
    signed.document["digest"] = "0" * 64
    with pytest.raises(ValueError, match="its root"):
        signed.check_signature(KEY.public_key())


def test_a_signed_lie_is_still_a_lie():
    _, receipt = receipts.run(ft.Session("a.onnx"), {"x": X})
    receipts.Receipt(resealed(receipt.document | {"digest": "0" * 64})).signed(KEY).save("r.json")
    found = verified("--key", "key.pub", status=1)
    assert "the digest differs" in found and "signed by" not in found


@pytest.mark.parametrize(
    "change", [{"algorithm": "none"}, {"value": "00"}, {"key": PUBLIC.upper()}, {"by": "me"}]
)
def test_a_signature_of_another_form_is_damage(change):
    document = receipts.run(ft.Session("a.onnx"), {"x": X})[1].signed(KEY).document
    with pytest.raises(ValueError, match="damaged: its 'signature'"):
        receipts.Receipt(document | {"signature": document["signature"] | change})


def test_version_1_cannot_be_signed():
    with pytest.raises(ValueError, match="version 1"):
        receipts.Receipt.load(Path(__file__).parent / "version1" / "run.json").signed(KEY)


def test_bad_keys_are_refused_before_any_work():
    write_private("locked.pem", KEY, lock=forms.BestAvailableEncryption(b"word"))
    write_private("curve.pem", curve := ec.generate_private_key(ec.SECP256R1()))
    write_public("curve.pub", curve)
    for name in ("locked.pem", "curve.pem", "key.pub", "x.npy"):
        assert "holds no Ed25519 private key" in fixtensor(*RUN, "--sign", name, status=2).output
    assert "cannot read none" in fixtensor(*RUN, "--sign", "none", status=2).output
    assert not Path("r.json").exists()
    assert "is also an input" in fixtensor(*RUN[:-1], "key", "--sign", "key", status=2).output
    fixtensor(*RUN, "--sign", "key")
    for name in ("key", "key.pem", "curve.pub", "x.npy"):
        assert "holds no Ed25519 public key" in verified("--key", name, status=2)
    assert "cannot read" in verified("--key", "", status=2)  # as from a variable that is not set


def test_a_key_s_text_is_not_repeated_in_an_error():
    text = Path("key.pem").read_text()
    with pytest.raises(ValueError, match="not its text") as caught:
        receipts.signing_key(text)
    assert text.splitlines()[1] not in str(caught.value)
    with pytest.raises(TypeError, match="not bytes"):
        receipts.signing_key(text.encode())


def test_only_keys_need_the_extra(monkeypatch):
    fixtensor(*RUN, "--sign", "key")
    monkeypatch.setitem(sys.modules, "cryptography", None)
    verified()
    assert "fixtensor[sign]" in verified("--key", "key.pub", status=2)
