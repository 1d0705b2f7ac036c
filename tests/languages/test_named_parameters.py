"""The input's fields fill a function's parameters, where the whole input cannot be meant."""

import pytest
from servers import Server

from toolcell import InvalidArgumentError

AREA = {
    "python": "def main(w, h): return w * 10 + h",
    "javascript": "function main(w, h) { return w * 10 + h }",
    "typescript": "export const main = (w: number, h: number): number => w * 10 + h",
    "lua": "function main(w, h) return w * 10 + h end",
    "ruby": "def main(w, h) = w * 10 + h",
    "php": "function main($w, $h) { return $w * 10 + $h; }",
}
REPEAT = {
    "python": "def main(text: str, times: int = 2): return text * times",
    "javascript": "/** @param {string} text */\nfunction main(text, times = 2) {"
    " return text.repeat(times) }",
    "typescript": "export function main(text: string, times = 2) { return text.repeat(times) }",
    "lua": "---@param text string\n---@param times? integer\n"
    "function main(text, times) return text:rep(times or 2) end",
    "ruby": "# @param text [String]\ndef main(text, times = 2) = text * times",
    "php": "function main(string $text, int $times = 2) { return str_repeat($text, $times); }",
}
WHOLE = {
    "python": "def main(x, extra=None): return x",
    "javascript": "function main(x, extra = 1) { return x }",
    "typescript": "export function main(x: object) { return x }",
    "lua": "function main(x) return x end",
    "ruby": "def main(x, extra = nil) = x",
    "php": "function main(array $x) { return $x; }",
}
languages = pytest.mark.parametrize("language", AREA)


@pytest.fixture(scope="module")
def client():
    with Server("--prewarm=false") as server:
        yield server.client


@languages
def test_two_required_parameters(client, language):
    assert client.execute(language, AREA[language], {"h": 3, "w": 2}).value == 23
    schema = client.register_tool("area", language, AREA[language], replace=True).input_schema
    assert (set(schema["properties"]), sorted(schema["required"])) == ({"w", "h"}, ["h", "w"])
    assert client.call("area", {"h": 3, "w": 2}).value == 23
    assert client.call("area", {"w": 2}).status == "invalid_input"


@languages
def test_a_first_parameter_that_no_object_satisfies(client, language):
    tool = client.register_tool("repeat", language, REPEAT[language], replace=True)
    assert tool.input_schema["required"] == ["text"]
    assert tool.input_schema["properties"]["text"]["type"] == "string"
    for call in (
        lambda input: client.call("repeat", input),
        lambda input: client.execute(language, REPEAT[language], input),
    ):
        inputs = [{"text": "ab"}, {"text": "ab", "times": 3}, "ab"]
        assert [call(each).value for each in inputs] == ["abab", "ababab", "abab"]


@languages
def test_a_function_that_takes_its_whole_input_keeps_it(client, language):
    assert client.execute(language, WHOLE[language], {"x": 1}).value == {"x": 1}


@languages
def test_input_as_decides(client, language):
    by_name = client.execute(language, WHOLE[language], {"x": {"y": 1}}, input_as="fields")
    assert by_name.value == {"y": 1}


def test_shell_has_no_parameters(client):
    with pytest.raises(InvalidArgumentError, match="no named parameters"):
        client.execute("shell", "cat", {}, input_as="fields")


def test_an_example_in_a_docstring_describes_no_parameter(client):
    source = '''def main(city: str):
    """Get the weather.

    Args:
        city: Where to look.

    Example:
        city: Paris
    """'''
    schema = client.register_tool("weather", "python", source).input_schema
    assert schema["properties"]["city"]["description"] == "Where to look."


@pytest.mark.parametrize("language", [*AREA, "shell"])
def test_a_broken_replacement_is_refused_and_the_old_tool_stays(client, language):
    source = AREA.get(language, "echo 23")
    client.register_tool("kept", language, source, replace=True)
    with pytest.raises(InvalidArgumentError, match=r"still in use(.|\n)*(line |:)2"):
        client.register_tool("kept", language, f"{source}\n) (", replace=True)
    assert client.call("kept", {"w": 2, "h": 3}).value == 23


@languages
def test_a_replacement_with_no_entry_point_is_refused(client, language):
    client.register_tool("kept", language, AREA[language], replace=True)
    with pytest.raises(InvalidArgumentError, match=r"still in use.*entry point"):
        client.register_tool("kept", language, AREA[language].replace("main", "f"), replace=True)
    assert client.call("kept", {"w": 2, "h": 3}).value == 23


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "def größe(höhe: float, 幅: float): return höhe * 幅"),
        (
            "javascript",
            "/** @param {number} höhe\n@param {number} 幅 */\n"
            "const größe = (höhe, 幅) => höhe * 幅",
        ),
        (
            "javascript",
            "/** @param {object} maß\n@param {number} maß.höhe\n@param {number} maß.幅 */\n"
            "function größe(maß) { return maß.höhe * maß.幅 }",
        ),
        (
            "typescript",
            "interface Maß { höhe: number; 幅: number }\n"
            "const größe = (it: Maß) => it.höhe * it.幅",
        ),
        ("ruby", "# @param höhe [Float]\n# @param 幅 [Float]\ndef größe(höhe, 幅) = höhe * 幅"),
        ("php", "function größe(float $höhe, float $幅) { return $höhe * $幅; }"),
    ],
)
def test_names_in_any_script(client, language, source):
    schema = client.register_tool(
        "size", language, source, entry="größe", replace=True
    ).input_schema
    types = {name: field.get("type") for name, field in schema["properties"].items()}
    assert types == {"höhe": "number", "幅": "number"}
    assert client.call("size", {"幅": 3, "höhe": 2}).value == 6
