"""Running the check on a machine with no package index. Only the standard library is imported here.

``pack WHEELS [PYTHON_VERSION]`` downloads the wheels. ``unpack WHEELS ENVIRONMENT`` makes a virtual environment of
them, the checkout, and links to the packages of the Python that runs it, which is left as it was.
"""

import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 45_000_000
_PLATFORMS = [f"manylinux_2_{glibc}_x86_64" for glibc in (28, 27, 24, 17, 12, 5)]
_PLATFORMS += [f"manylinux{year}_x86_64" for year in (2014, 2010, 1)]
_ALREADY_THERE = {"numpy", "scipy", "pytest", "iniconfig", "packaging", "pluggy"}


def pack(wheels: Path, python_version: str = "3.12") -> None:
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        download += ["--python-version", python_version, *(f"--platform={name}" for name in _PLATFORMS)]
        if subprocess.run([*download, "--dest", folder, "-r", Path(__file__).with_name("wheels.txt")]).returncode:
            sys.exit("The wheels could not be downloaded. Run `make offline` where pip reaches an index.")
        fresh = [wheel for wheel in Path(folder).glob("*.whl") if _project(wheel) not in _ALREADY_THERE]
        size = sum(wheel.stat().st_size for wheel in fresh)
        if size > MOST_BYTES:
            sys.exit(f"The wheels take {size / 1e6:.0f} MB, above {MOST_BYTES / 1e6:.0f} MB. Shorten wheels.txt.")
        wheels.mkdir(parents=True, exist_ok=True)
        for stale in wheels.glob("*.whl"):
            stale.unlink()
        for wheel in fresh:
            shutil.copy(wheel, wheels)
    print(f"{wheels}: {len(fresh)} wheels for Python {python_version} on x86-64 Linux, {size / 1e6:.1f} MB")


def unpack(wheels: Path, environment: Path) -> None:
    packed = sorted(wheels.resolve().glob("*.whl"))
    pip = next((wheel for wheel in packed if wheel.name.startswith("pip-")), None)
    if pip is None:
        sys.exit(f"{wheels} holds no wheels. Run `make offline` on a machine with a package index, and bring it along.")
    if lacking := [name for name in ("torch", "numpy", "pandas", "scipy", "pytest") if find_spec(name) is None]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(lacking)}. Name another with `make hardware PYTHON=...`, "
            f"or delete {wheels} to use .venv."
        )
    stamp = environment / "made-from.txt"
    origin = "\n".join([sys.executable, sys.version, str(ROOT), *(wheel.name for wheel in packed)])
    if stamp.exists() and stamp.read_text() == origin:
        return
    if environment.exists() and any(environment.iterdir()) and not (environment / "pyvenv.cfg").exists():
        sys.exit(f"{environment} is there already, and is not a virtual environment. Name another folder.")
    venv.create(environment, clear=True, symlinks=True)
    install = [environment / "bin" / "python", pip / "pip", "install", "--quiet", "--no-index", "--no-deps"]
    install += ["--no-cache-dir", "--disable-pip-version-check", "--root-user-action=ignore"]
    # Before any link is made, so that pip cannot replace a package through one.
    for what in (packed, ["--no-build-isolation", "--editable", ROOT]):
        done = subprocess.run([*install, *what], capture_output=True, text=True)
        if done.returncode:
            print(done.stderr.strip()[-2000:], file=sys.stderr)
            version = sysconfig.get_python_version()
            sys.exit(f"The wheels do not install here. Pack them with `make offline OFFLINE_PYTHON={version}`.")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for folder in map(Path, [*user_site, *site.getsitepackages()]):
        if folder.is_dir():
            link_missing(folder, packages)
    stamp.write_text(origin)


def link_missing(source: Path, target: Path) -> None:
    """Link into ``target`` each package of ``source`` that it lacks."""
    installed = {_project(path) for path in target.glob("*.dist-info")}
    for entry in source.iterdir():
        link = target / entry.name
        if entry.suffix == ".dist-info" and _project(entry) in installed:
            continue
        if link.is_symlink():
            continue
        if not link.exists():
            link.symlink_to(entry)
        elif entry.name == "nvidia":
            _merge(entry, link)


def _merge(source: Path, target: Path) -> None:
    """NVIDIA's packages share their folders. Headers are copied, since the compiler may not read outside its own."""
    for entry in source.iterdir():
        place = target / entry.name
        if place.is_dir() and not place.is_symlink():
            _merge(entry, place)
        elif place.exists():
            continue
        elif "include" not in target.parts[target.parts.index("nvidia") :]:
            place.symlink_to(entry)
        elif entry.is_dir():
            shutil.copytree(entry, place)
        else:
            shutil.copy(entry, place)


def _project(path: Path) -> str:
    """Of a wheel or a .dist-info folder."""
    return path.name.partition("-")[0].lower()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["pack", wheels, *version] if len(version) < 2:
            pack(Path(wheels), *version)
        case ["unpack", wheels, environment]:
            unpack(Path(wheels), Path(environment).absolute())
        case _:
            sys.exit(__doc__)
