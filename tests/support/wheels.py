"""A package index on loopback, like a company's: behind a password and a private CA."""

import base64
import contextlib
import io
import zipfile
from pathlib import Path

import trustme

from tests.support.web import Site


def wheel(name):
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": "VALUE = 7\ndef main(): print('ran')\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def index(name, password=None):
    filename = f"{name}-1.0-py3-none-any.whl"
    expected = password and "Basic " + base64.b64encode(f"user:{password}".encode()).decode()

    def respond(request):
        if password and request.headers["Authorization"] != expected:
            return 401, {}, b""
        if request.path == f"/simple/{name}/":
            return 200, {"Content-Type": "text/html"}, f'<a href="/{filename}">x</a>'.encode()
        return (200, {}, wheel(name)) if request.path == f"/{filename}" else (404, {}, b"")

    return respond


@contextlib.contextmanager
def private_index(name, password):
    ca = trustme.CA()
    with Site(index(name, password), ca) as site, ca.cert_pem.tempfile() as ca_file:
        yield f"https://user:{password}@localhost:{site.port}/simple", Path(ca_file)
