"""Reading the keys out of a JSON Schema."""


def schema_paths(schema):
    """Every key that a schema allows, as `a.b`, and every value that it lists, as `a.b=value`."""
    return _paths(schema, schema, "")


def _paths(schema, part, where):
    if not isinstance(part, dict):
        return set()
    found = {f"{where}={value}" for value in part.get("enum", ())}
    if "$ref" in part:
        target = schema
        for step in part["$ref"].split("/")[1:]:
            target = target[step]
        found |= _paths(schema, target, where)
    for same_place in (*part.get("anyOf", ()), *part.get("oneOf", ()), part.get("items")):
        found |= _paths(schema, same_place, where)
    # The config's schema gives a key's spelling with hyphens as a pattern, such as ^keep-name$.
    for key, below in (part.get("properties", {}) | part.get("patternProperties", {})).items():
        path = f"{where}.{key.strip('^$')}".lstrip(".")
        found |= {path} | _paths(schema, below, path)
    return found
