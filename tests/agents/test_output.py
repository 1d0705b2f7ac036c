"""Structured output."""

from typing import Annotated, Literal

import pytest
from pydantic import (
    AnyHttpUrl,
    BaseModel,
    EmailStr,
    Field,
    IPvAnyAddress,
    Json,
    StringConstraints,
    create_model,
)
from scripting import scripted

from toolcell import Executor, OutputError
from toolcell.rules import NotEqual, WordCount


class City(BaseModel):
    name: str
    people: int = Field(gt=0)


GOOD, BAD = '{"name": "Oslo", "people": 7}', '{"name": "Oslo", "people": 0}'


FENCED = f"\n```json\n{GOOD}\n```\nEnjoy."


@pytest.mark.parametrize("answer", [GOOD, f"Here it is:{FENCED}", f"In a ```json block:{FENCED}"])
def test_the_output_is_an_instance(answer):
    agent = scripted(answer)
    assert Executor().run_sync(agent, "go", output=City).output == City(name="Oslo", people=7)
    assert '"exclusiveMinimum": 0' in agent.model.requests[0].instructions


def test_a_failure_is_sent_back_to_the_model():
    run = Executor().run_sync(scripted("Oslo", BAD, GOOD, output_retries=2), "go", output=City)
    assert "it is not JSON" in run.messages[2].content
    assert "people: Input should be greater than 0" in run.messages[4].content
    assert (run.output.people, run.steps) == (7, 3)


@pytest.mark.parametrize("retries", [0, 1])
def test_the_retries_run_out(retries):
    with pytest.raises(OutputError, match="people: Input should be greater") as raised:
        Executor().run_sync(scripted(BAD, BAD, GOOD, output_retries=retries), "go", output=City)
    assert len(raised.value.messages) == 2 + 2 * retries


@pytest.mark.parametrize(
    ("output", "answer", "value"),
    [
        (list[int], "[1]", [1]),
        (bool, "false", False),
        (str, "hi", "hi"),
        ({"type": "integer"}, "4", 4),
    ],
)
def test_other_types_and_schemas(output, answer, value):
    assert Executor().run_sync(scripted(answer), "go", output=output).output == value


RULES = {
    "not blank": (
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)],
        '"a"',
        '" "',
    ),
    "length": (Annotated[str, Field(min_length=2, max_length=3)], '"abc"', '"abcd"'),
    "most words": (Annotated[str, WordCount(max=2)], '" a\\n b "', '"a b c"'),
    "fewest words": (Annotated[str | None, WordCount(2)], "null", '"a"'),
    "item count": (Annotated[list[int], Field(max_length=1)], "[1]", "[1, 2]"),
    "equal": (Literal["yes"], '"yes"', '"no"'),
    "not equal": (Annotated[int, NotEqual(0), NotEqual(1)], "2", "0"),
    "greater": (Annotated[int, Field(gt=1)], "2", "1"),
    "lower": (Annotated[int, Field(lt=1)], "0", "1"),
    "range": (Annotated[float, Field(ge=0, le=1)], "1", "1.1"),
    "true": (Literal[True], "true", "false"),
    "false": (Literal[False], "false", "true"),
    "null": (type(None), "null", "0"),
    "not null": (str, '""', "null"),
    "JSON": (Json, '"[1]"', '"[1"'),
    "URL": (AnyHttpUrl, '"https://example.com"', '"example"'),
    "email": (EmailStr, '"ann@example.com"', '"ann"'),
    "IP address": (IPvAnyAddress, '"192.0.2.1"', '"192.0.2"'),
    "typed list": (list[int], "[1]", '["a"]'),
    "nesting": (list[City], f"[{GOOD}]", f"[{BAD}]"),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_sends_a_wrong_value_back_and_takes_a_right_one(rule):
    kind, good, bad = RULES[rule]
    output = create_model("Answer", field=(kind, ...))
    agent = scripted(f'{{"field": {bad}}}', f'{{"field": {good}}}')
    run = Executor().run_sync(agent, "go", output=output)
    assert run.messages[2].content.startswith("That answer is not valid: field")
    assert isinstance(run.output, output)


def test_the_model_is_told_of_our_rules_beforehand():
    class Title(BaseModel):
        text: Annotated[str, WordCount(1, 5), NotEqual("x")] = Field(description="A title")

    agent = scripted('{"text": "Hi"}')
    Executor().run_sync(agent, "go", output=Title)
    for said in ("A title", "have 1 to 5 words", "not be 'x'"):
        assert said in agent.model.requests[0].instructions
