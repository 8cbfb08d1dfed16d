"""Altered copies of a certificate, as a forger would make them: every checksum is right."""

import io
import json
import zipfile

import numpy as np

from clearance.proof.steps import decode, encode


class Forgery:
    """`header`, `steps` (of the first proof) and `members` may all be edited before `save`."""

    def __init__(self, path):
        with zipfile.ZipFile(path) as file:
            self.members = {name: file.read(name) for name in file.namelist()}
        self.header = json.loads(self.members["certificate.json"])
        self.steps = list(decode(io.BytesIO(self.members.get("proof-0.steps", b""))))

    def array(self, member):
        return np.load(io.BytesIO(self.members[member]))

    def set_array(self, member, values):
        np.save(content := io.BytesIO(), values)
        self.members[member] = content.getvalue()

    def last(self, kind):
        """The position of the last step of this kind."""
        return max(place for place, (step, _) in enumerate(self.steps) if step is kind)

    def save(self, path):
        members = self.members | {"certificate.json": json.dumps(self.header)}
        if self.steps is not None:
            members["proof-0.steps"] = b"".join(encode(*step) for step in self.steps)
        with zipfile.ZipFile(path, "w") as file:
            for name, content in members.items():
                file.writestr(name, content)
        return path
