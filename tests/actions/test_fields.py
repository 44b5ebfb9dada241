import pytest

from keryx.actions.fields import field_of

NULL = {"type": "null"}


def field(schema, **parameters):
    return field_of("x", {"properties": {"x": schema}, "$defs": {"Size": {"enum": ["1", "2"]}}}, parameters)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "4711", "4711"),
        ({"anyOf": [{"type": "string"}, NULL]}, "true", "true"),
        ({"$ref": "#/$defs/Size"}, "1", "1"),
        ({"type": ["integer", "null"]}, "3", 3),
        ({"type": "array"}, "[1]", [1]),
        ({"type": "integer"}, "three", "three"),
        ({"$ref": "#/properties/x"}, "3", 3),
        (True, "3", 3),
    ],
)
def test_typed_text_means_what_the_schema_says(schema, text, value):
    assert field(schema).parsed(text) == value


@pytest.mark.parametrize(
    ("schema", "choices"),
    [
        ({"anyOf": [{"$ref": "#/$defs/Size"}, NULL]}, ("1", "2", None)),
        ({"oneOf": [{"const": 1}, {"const": 2}]}, (1, 2)),
        ({"type": "boolean"}, (True, False)),
        ({"anyOf": [{"const": "all"}, {"type": "integer"}]}, ()),
    ],
)
def test_choices_are_offered_only_if_they_are_all_that_is_allowed(schema, choices):
    assert field(schema).choices == choices
