"""Seeded JSON Schemas with nesting, unions, references, patterns and bounds. Each has a value."""

import random
from typing import Any

Schema = dict[str, Any]

NAMES = ["name", "age", "id", "city", "tags", "score", "kind", "items", "notes", "größe", "a b"]
PATTERNS = [
    r"^[A-Z]{2}-\d{3,5}$",
    r"^(red|green|blue)$",
    r"^[a-z][a-z0-9_]{2,20}$",
    r"^#[0-9a-fA-F]{6}$",
    r"^\+?\d{1,3}( \d{2,4}){1,3}$",
    r"^[^\s@]{1,8}@[a-z]{2,8}\.(com|org)$",
    r'^"[a-c\\]{1,4}"\n?$',
    r"^(?:v\d\.\d|latest)$|^[α-ω]{2}$",
]
FORMATS = ["date", "time", "date-time", "uuid", "ipv4", "ipv6"]


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.definitions: dict[str, Schema] = {}

    def bounds(self, ends: list[Any]) -> Schema:
        low = self.random.choice(["minimum", "exclusiveMinimum"])
        high = self.random.choice(["maximum", "exclusiveMaximum"])
        return self.random.choice([{low: ends[0], high: ends[1]}] * 3 + [{low: ends[0]}, {}])

    def integer(self) -> Schema:
        low = self.random.randint(-2000, 2000) // self.random.choice([1, 100])
        if self.random.random() < 0.15:
            return {"type": "integer", "minimum": low, "maximum": low + 90, "multipleOf": 7}
        return {"type": "integer"} | self.bounds([low, low + self.random.choice([2, 17, 950])])

    def number(self) -> Schema:
        low = round(self.random.uniform(-20, 20), self.random.randint(0, 3))
        return {"type": "number"} | self.bounds([low, low + self.random.choice([0.01, 1, 300.5])])

    def string(self) -> Schema:
        least = self.random.randint(0, 6)
        lengths = {"minLength": least, "maxLength": least + self.random.choice([0, 3, 30])}
        ways: list[Schema] = [
            {},
            lengths,
            lengths,
            {"pattern": self.random.choice(PATTERNS)},
            {"pattern": self.random.choice(PATTERNS)},
            {"pattern": "^[a-z]+$", "minLength": least, "maxLength": least + 5},
            {"pattern": "^id-", "maxLength": 12},
            {"format": self.random.choice(FORMATS)},
            {"enum": self.random.sample(["low", "high", 'say "hi"', "naïve", "a\\b"], 3)},
        ]
        return {"type": "string"} | self.random.choice(ways)

    def scalar(self) -> Schema:
        others: list[Schema] = [
            {"type": "boolean"},
            {"type": ["integer", "null"], "maximum": 9},
            {"enum": [1, 2.5, None, "none", [1], {"a": True}]},
            {"allOf": [{"type": "integer", "minimum": 3}, {"maximum": 40}]},
        ]
        ways = [self.integer(), self.number(), self.string(), self.string()]
        return self.random.choice([*ways, self.random.choice(others)])

    def array(self, depth: int) -> Schema:
        if self.random.random() < 0.25:
            first = [self.value(depth), self.scalar()]
            return {"type": "array", "prefixItems": first, "items": False}
        least = self.random.randint(0, 2)
        counts = {"minItems": least, "maxItems": least + self.random.randint(0, 2)}
        return {"type": "array", "items": self.value(depth)} | counts

    def object(self, depth: int) -> Schema:
        names = self.random.sample(NAMES, self.random.randint(1, 3))
        schema = {
            "type": "object",
            "properties": {name: self.value(depth) for name in names},
            "required": [name for name in names if self.random.random() < 0.75],
        }
        return schema | self.random.choice([{}, {"additionalProperties": False}])

    def map(self, _depth: int) -> Schema:
        keys = {"propertyNames": {"pattern": "^k[a-z]{8}$"}, "maxProperties": 2}
        return {"type": "object", "additionalProperties": self.scalar()} | keys

    def any_of(self, depth: int) -> Schema:
        return {"anyOf": [self.object(depth), self.random.choice([self.array(0), self.integer()])]}

    def one_of(self, depth: int) -> Schema:
        branches = [self.object(depth - 1) for _ in range(2)]
        for tag, branch in zip(["cat", "dog"], branches, strict=True):
            branch["properties"] = {"type": {"const": tag}} | branch["properties"]
            branch["required"].append("type")
        return {"oneOf": [self.define(branch) for branch in branches]}

    def define(self, schema: Schema) -> Schema:
        name = f"Part{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def reference(self, depth: int) -> Schema:
        return self.define(self.value(depth)) | self.random.choice([{}, {"description": "A part"}])

    def recursive(self, _depth: int) -> Schema:
        node: Schema = {"type": "object", "required": ["value", "next"]}
        reference = self.define(node)
        node["properties"] = {
            "value": self.scalar(),
            "next": {"anyOf": [reference, {"type": "null"}]},
        }
        return reference

    def value(self, depth: int) -> Schema:
        if depth <= 0 or self.random.random() < 0.4:
            return self.scalar()
        ways = [self.array, self.object, self.any_of, self.one_of, self.reference]
        return self.random.choice([*ways, *ways, self.map, self.recursive])(depth - 1)


def random_schema(seed: int) -> Schema:
    """Of an object, so that it can describe a function's arguments too."""
    writer = _Writer(seed)
    schema = writer.object(depth=2)
    return schema | ({"$defs": writer.definitions} if writer.definitions else {})
