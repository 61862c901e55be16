#!/usr/bin/env bash
# Installs this tree for 64-bit Windows under build/windows, and runs Python under Wine: each
# argument is one command line for it.
# Needs Debian 12 on x86-64, but not root.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=$PWD/build/windows
source tests/machines/foreign.sh

unpack amd64 wine64
wine=$home/amd64/usr/lib/wine
ln -sf wineserver64 "$wine/wineserver" # in place of a script that looks under /usr

# Debian's installer would give Wine this library, with Wine's mark at byte 64.
zlib=$home/amd64/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll
cp "$home/amd64/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$zlib"
printf 'Wine builtin DLL' | dd of="$zlib" bs=32 seek=2 conv=notrunc,sync status=none

if [ ! -d "$home/python" ]; then
    pip_install --upgrade --target "$home/rattler" "py-rattler~=0.30.0"
    PYTHONPATH=$home/rattler RATTLER_CACHE_DIR=$home/conda "${PYTHON:-python3}" - "$home/python.part" <<'END'
import asyncio, os, sys, rattler

async def install():
    records = await rattler.solve(["conda-forge"], ["python 3.12.*"], platforms=["win-64", "noarch"])
    await rattler.install(records, sys.argv[1], platform=rattler.Subdir("win-64"), show_progress=False)

asyncio.run(install())
os._exit(0)  # rattler can crash while the interpreter shuts down
END
    rm "$home/python.part/DLLs/_wmi.pyd" # Wine 8 fails in it, and `platform` does without
    mv "$home/python.part" "$home/python"
fi
install_tree 3.12 win_amd64

export WINEPREFIX=$home/prefix WINEDEBUG=-all
# Microsoft's C library, which came with Python, as Wine's lacks functions that NumPy calls. No
# offers to download .NET or a browser, and no debugger, which would end a crash with status 0.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe="
trap '"$wine/wineserver" --wait' EXIT
for arguments in "$@"; do # through pipes, since Python under Wine cannot take a file as a stream
    true |
        PYTHONPATH=Z:$home/packages FIXTENSOR_CACHE_DIR=Z:$home/kernels \
            "$wine/wine64" "$home/python/python.exe" -P $arguments 2>&1 | cat
done
