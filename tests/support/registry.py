"""An OCI registry on the loopback address, which has one image: present:1."""

import contextlib
import hashlib
import io
import json
import tarfile

from tests.support.served import Handler, serve


@contextlib.contextmanager
def serve_registry(files):
    """Yields HOST:PORT. `files` are the contents of the image."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    blobs = {}

    def blob(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[f"/v2/present/blobs/{digest}"] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

    layers = [blob("layer.v1.tar", layer.getvalue())]
    settings = {
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(settings).encode()),
        "layers": layers,
    }
    blobs |= {"/v2/": b"{}", "/v2/present/manifests/1": json.dumps(manifest).encode()}

    class Registry(Handler):
        def do_GET(self):
            kind = {"Content-Type": "application/vnd.oci.image.manifest.v1+json"}
            self.answer(200 if self.path in blobs else 404, blobs.get(self.path, b"{}"), kind)

    with serve(Registry) as url:
        yield url.removeprefix("http://")
