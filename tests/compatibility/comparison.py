"""Running the released manywheel and today's on the same files, and listing what today's has lost."""

import json
import shutil

# The values of these keys are sentences or measurements. They may change, but the keys must stay.
FREE_VALUES = frozenset({"cause", "fix", "reason", "detail", "diff", "seconds", "uploaded"})


def losses(old, new, free=FREE_VALUES, where="$"):
    """List what the JSON value `old` has and `new` lacks. `new` may add keys, and objects to a list."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = [f"{where}.{key} is gone" for key in old if key not in new]
        for key in (key for key in old if key in new):
            if key not in free:
                found += losses(old[key], new[key], free, f"{where}.{key}")
            elif type(old[key]) is not type(new[key]):
                found.append(f"{where}.{key} changed its type: {old[key]!r} is now {new[key]!r}")
        return found
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(item, dict) for item in old):
        return [
            loss
            for index, item in enumerate(old)
            for loss in min(
                (losses(item, candidate, free, f"{where}[{index}]") for candidate in new),
                key=len,
                default=[f"{where}[{index}] is gone: {item}"],
            )
        ]
    return [] if old == new else [f"{where} was {old!r} and is now {new!r}"]


def key_paths(value, where="$"):
    """The path of every key in a JSON value, for data whose values may be updated."""
    if isinstance(value, dict):
        return {where}.union(*(key_paths(item, f"{where}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {where}.union(*(key_paths(item, where) for item in value))
    return {where}


def assert_nothing_lost(old, new, free=()):
    found = losses(old, new, FREE_VALUES | {*free})
    assert not found, "\n".join(found)


class Comparison:
    """Runs each command with both versions, in the same folder and from the same state.

    Afterwards `folder` holds what the released version made of it, and `todays_folder` what today's did.
    So in a series of commands, today's code always starts from what the released code stored.
    """

    def __init__(self, released, today, folder):
        self.released, self.today = released, today
        self.folder, self.todays_folder = folder, folder.with_name("after-today")
        folder.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def each(self, action):
        """Call `action(installation)` for each version. Return the released result, then today's."""
        before = self.folder.with_name("before")
        shutil.copytree(self.folder, before, symlinks=True)
        new = action(self.today)
        shutil.rmtree(self.todays_folder, ignore_errors=True)
        self.folder.rename(self.todays_folder)
        before.rename(self.folder)
        return action(self.released), new

    def run(self, *arguments, **options):
        """Both versions must exit with the code `expect`, which is 0 by default."""
        return self.each(lambda installation: installation.run(*arguments, cwd=self.folder, **options))

    def documents(self, *arguments, **options):
        return [json.loads(done.stdout) for done in self.run(*arguments, "--json", **options)]

    def json(self, *arguments, free=(), **options):
        """Require today's `--json` document to hold all of the released one, and return today's."""
        old, new = self.documents(*arguments, **options)
        assert_nothing_lost(old, new, free)
        return new

    def files(self, name):
        return self.folder / name, self.todays_folder / name
