"""Erases what TypeScript adds to classes, and spells out parameter properties."""

from .expressions import Expressions
from .tokens import NAME_START, Unsure, words

# In the order in which they must come.
_MODIFIERS = {"public": 0, "private": 0, "protected": 0, "static": 1, "abstract": 1, "override": 2}
_MODIFIERS |= {"readonly": 3, "async": 3, "get": 3, "set": 3}
_OTHER_MODIFIERS = words("accessor const declare in out")
_JAVASCRIPT = words("static async get set")
_AFTER_NAME = words("( < : = ; ? ! }")


class _Class:
    def __init__(self, is_abstract: bool, is_derived: bool) -> None:
        self.is_abstract, self.is_derived = is_abstract, is_derived
        self.properties: list[str] = []
        self.constructor = range(0)  # The tokens of its body.
        # Each instance field's name, and the tokens from its `=` to its end.
        self.initializers: list[tuple[str, range]] = []


class Classes(Expressions):
    def class_(self, is_abstract: bool = False) -> None:
        """What follows the word `class`."""
        if self.texts[self.at] not in ("{", "extends"):
            self.type_name()
            self.type_parameters()
        owner = _Class(is_abstract, self.take("extends"))
        if owner.is_derived:
            self.name()
            while self.take("."):
                self.name()
            if self.take("("):
                self.items(")")
        start = self.at
        if owner.is_derived and self.texts[start] == "<":
            self.type_arguments()
        if self.take("implements"):
            self.reference()
            while self.take(","):
                self.reference()
        self.blank(start)
        brace = self.at
        self.expect("{")
        while not self.take("}"):
            if self.texts[self.at : self.at + 2] == ("static", "{"):
                self.at += 1
                self.block()
            elif not self.take(";"):
                self._class_member(owner)
        if owner.properties:
            self._assign_properties(owner, brace)

    def body_or_overload(self, start: int, head: int, is_generator: bool = False) -> None:
        """Read a function's body. If it has none, erase the function, which began at `start`."""
        if self.texts[self.at] == "{":
            self.body(is_generator)
            return
        if is_generator:
            raise Unsure
        self.at = head
        self.signature()
        self.end_statement()
        self.blank_statement(start)

    def _modifiers(self, owner: _Class) -> list[str]:
        found: list[str] = []
        while (text := self.texts[self.at]) in _MODIFIERS:
            if self.texts[self.at + 1] in _AFTER_NAME:
                break
            if found and _MODIFIERS[found[-1]] >= _MODIFIERS[text]:
                raise Unsure
            found.append(text)
            self.at += 1
            if text not in _JAVASCRIPT:
                self.blank(self.at - 1)
            is_misplaced = text == "override" and not owner.is_derived
            is_misplaced |= text == "abstract" and not owner.is_abstract
            is_misplaced |= self.texts[self.at][0] == "#" and _MODIFIERS[found[0]] == 0
            if is_misplaced or self.starts_line(self.at):
                raise Unsure
        return found

    def _class_member(self, owner: _Class) -> None:
        texts, start = self.texts, self.at
        modifiers = self._modifiers(owner)
        last = modifiers[-1] if modifiers else ""
        if texts[self.at] == "[" and texts[self.at + 2] == ":" and modifiers in ([], ["readonly"]):
            self.index_signature()
            self.end_statement()
            self.blank_statement(start)
            return
        is_generator = self.take("*")
        name, is_abstract = self.key(), "abstract" in modifiers
        if name.strip("\"'#") == "constructor":
            if name != "constructor" or is_generator or _MODIFIERS.get(last):
                raise Unsure
            self._constructor(owner, start)
            return
        is_modifier = name in _OTHER_MODIFIERS and texts[self.at] not in _AFTER_NAME
        # V8 cannot check a computed name that is erased.
        if is_modifier or (is_abstract and name[0] not in NAME_START):
            raise Unsure
        head = self.at
        if texts[head] == "(" or texts[head] == "<":
            accessor = last if last in ("get", "set") else ""
            self.head(accessor)
            if texts[self.at] == "{":
                is_wrong = is_abstract
            else:
                is_wrong = name[0] not in NAME_START or last in ("set", "async")
                is_wrong |= last == "get" and not (is_abstract and texts[head + 1] == ")")
            if is_wrong or last == "readonly":
                raise Unsure
            self.body_or_overload(start, head, is_generator)
            return
        if is_generator or last in ("async", "get", "set"):
            raise Unsure
        is_definite = texts[head : head + 2] == ("!", ":") and not self.starts_line(head)
        if is_definite or texts[head] == "?":
            self.at += 1
            self.blank(head)
        self.annotation()
        equals = self.at
        if not (is_abstract or is_definite) and self.take("="):
            self.expression()
            if "static" not in modifiers:
                owner.initializers.append((name, range(equals, self.at)))
        self.end_statement()
        if is_abstract:
            self.blank_statement(start)
        elif texts[self.at - 1] != ";":  # The next member may begin with a word that is erased.
            self.output[self.at - 1] += ";"

    def _constructor(self, owner: _Class, start: int) -> None:
        head = self.at
        properties: list[str] = []
        self.expect("(")
        self.parameters(properties)
        body = self.at
        self.body_or_overload(start, head)
        if self.texts[body] == "{":
            owner.properties, owner.constructor = properties, range(body, self.at)
        elif self.texts[body] == ":":  # A constructor has no result.
            raise Unsure

    def _assign_properties(self, owner: _Class, brace: int) -> None:
        """As in Deno, the properties are set first, and so the other fields must wait for them."""
        texts, output, body = self.texts, self.output, owner.constructor
        output[brace] += "".join(f"{name};" for name in owner.properties)
        steps = [f"this.{name}={name}" for name in owner.properties]
        for name, tokens in owner.initializers:
            if name[0] not in NAME_START and name[0] != "#":
                raise Unsure
            method = f"#init${len(steps)}"
            output[tokens[0]] = f";{method}(){{this.{name}="
            output[tokens[-1]] += "}"
            steps.append(f"this.{method}()")
        if not owner.is_derived:
            output[body[0]] += f"{','.join(steps)};"
            return
        calls = [at for at in body if texts[at] == "super" and texts[at + 1] != "."]
        if calls != [body[1]] or texts[body[2]] != "(":
            raise Unsure
        after = self.after_brackets(body[2])
        is_alone = texts[after][0] in NAME_START and self.starts_line(after)
        if texts[after] in ("in", "instanceof") or not (is_alone or texts[after] in (";", "}")):
            raise Unsure
        output[after - 1] += f",{','.join(steps)}"
