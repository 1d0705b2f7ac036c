"""Walks through statements, erasing declarations of types and spelling out enums."""

from .classes import Classes
from .tokens import END, NAME_START, RESERVED, Unsure, words

# Each of these is a plain name, unless what follows makes it a declaration.
_CONTEXTUAL = words("abstract declare global module namespace type using")
_DECLARATIONS = words("const let var function async class abstract interface type enum")
_ARITHMETIC = words("+ - * | & << ~ ( )")


class Statements(Classes):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._enums: set[str] = set()
        self._constant_enums: dict[int, list[str]] = {}  # The members, by the place of the name.
        self._has_run = False  # Whether any statement so far could use an enum that comes later.

    def program(self) -> str:
        texts = self.texts
        while texts[self.at] != END:
            start = self.at
            if self.take("export"):
                self._export(start)
            elif not self._declaration(start, is_top=True):
                self._statement()
            if self.output[start][0] != ";" and "enum" not in texts[start : start + 3]:
                self._has_run = True
        for declared, members in self._constant_enums.items():
            # Deno puts each member's value in place, and leaves no object.
            for at, text in enumerate(self.output):
                is_use = text == texts[declared] and at != declared
                if is_use and not (texts[at + 1] == "." and texts[at + 2] in members):
                    raise Unsure
        for directive in ('"use strict"', "'use strict'"):
            # Anywhere but first, what is erased before it decides whether it counts.
            if directive in texts[1:]:
                raise Unsure
        return self.result()

    def block(self) -> None:
        texts = self.texts
        self.expect("{")
        while (text := texts[self.at]) != "}":
            if text not in _DECLARATIONS or not self._declaration(self.at):
                self._statement()
        self.at += 1

    def _export(self, start: int) -> None:
        texts = self.texts
        if texts[self.at] == "{" or texts[self.at : self.at + 2] == ("type", "{"):
            is_erased = self.take("type") or texts[self.at + 1] == "}"
            self.at += 1
            while not self.take("}"):
                self.name()
                if texts[self.at] != "}":
                    self.expect(",")
            if texts[self.at] == "from":
                raise Unsure
            self.end_statement()
            if is_erased:
                self.blank_statement(start)
        elif not self.take("default"):
            if not self._declaration(start, is_top=True):
                raise Unsure
        elif texts[self.at] in ("function", "class") or texts[self.at + 1] == "function":
            if not self._declaration(start):
                raise Unsure
        else:
            self.expression()
            self.end_statement()

    def _declaration(self, start: int, is_top: bool = False) -> bool:
        """Read one, if it is next. `start` is the place of its `export`, if it has one."""
        texts, first = self.texts, self.at
        text, second = texts[first], texts[first + 1]
        if text == "enum" or (text == "const" and second == "enum"):
            self._enum(is_top, is_exported=start != first)
        elif text == "const" or text == "let" or text == "var":
            self._variables()
            self.end_statement()
        elif text == "function" or (text == "async" and second == "function"):
            self.at += 1 if text == "function" else 2
            is_generator = self.take("*")
            if texts[self.at][0] in NAME_START or texts[first - 1] != "default":
                self.name()
            head = self.at
            self.head()
            if text == "async" and self.starts_line(first + 1):
                raise Unsure
            self.body_or_overload(start, head, is_generator)
        elif self.take("class"):
            self.class_()
        elif second[0] not in NAME_START or self.starts_line(first + 1):
            return False
        elif self.take("abstract"):
            self.blank(first)
            self.expect("class")
            self.class_(is_abstract=True)
        elif text == "declare" and start == first:
            self._ambient()
        elif text == "type" or text == "interface":
            self.at += 1
            self.type_name()
            self.type_parameters()
            if text == "type":
                self.expect("=")
                self.type()
                self.end_statement()
            else:
                separator = "extends"
                while self.take(separator):
                    self.reference()
                    separator = ","
                self.members()
            self.blank_statement(start)
        else:
            return False
        return True

    def _ambient(self) -> None:
        """Erase `declare`, and the one variable or function that follows it."""
        start, kind = self.at, self.texts[self.at + 1]
        if kind not in ("const", "let", "var", "function") or self.starts_line(start + 2):
            raise Unsure
        self.at += 2
        self.name()
        if kind == "function":
            self.signature()
        else:
            self.annotation()
        self.end_statement()
        self.blank_statement(start)

    def _variables(self) -> None:
        texts = self.texts
        may_be_definite = texts[self.at] != "const"
        while True:
            self.at += 1
            if texts[self.at][0] not in NAME_START:
                self.binding()
            elif self.name() and may_be_definite and texts[self.at : self.at + 2] == ("!", ":"):
                self.output[self.at] = " "
                self.at += 1
                if self.starts_line(self.at - 1):
                    raise Unsure
            if texts[self.at] == ":":
                self.annotation()
                if texts[self.at] in ("of", "in"):
                    raise Unsure
            if texts[self.at] == "=":
                self.at += 1
                self.expression()
            if texts[self.at] != ",":
                return

    def _statement(self) -> None:
        texts = self.texts
        text = texts[self.at]
        if text not in RESERVED:
            if text == "{":
                self.block()
            elif text == ";":
                self.at += 1
            elif texts[self.at + 1] == ":":  # A label.
                self.name()
                self.at += 1
                self._statement()
            elif text in _CONTEXTUAL and self.starts_line(self.at + 1):
                raise Unsure
            else:
                self.sequence()
                self.end_statement()
            return
        self.at += 1
        if text == "return" or text == "throw":
            if texts[self.at] not in (";", "}") and "\n" not in self.spaces[self.at]:
                self.sequence()
            self.end_statement()
        elif text == "if" or text == "while":
            self._condition()
            self._statement()
            if text == "if" and self.take("else"):
                self._statement()
        elif text == "for":
            self._for()
        elif text == "break" or text == "continue":
            if texts[self.at][0] in NAME_START and not self.starts_line(self.at):
                self.name()
            self.end_statement()
        elif text == "do":
            self._statement()
            self.expect("while")
            self._condition()
            self.take(";")
        elif text == "try":
            self._try()
        elif text == "switch":
            self._switch()
        elif text in _DECLARATIONS:
            raise Unsure
        else:
            self.at -= 1
            self.sequence()
            self.end_statement()

    def _condition(self) -> None:
        self.expect("(")
        self.sequence()
        self.expect(")")

    def _for(self) -> None:
        texts = self.texts
        self.take("await")
        self.expect("(")
        if texts[self.at] in ("const", "let", "var"):
            self._variables()
        elif texts[self.at + 1] in ("of", "in"):
            self.name()
        elif texts[self.at] != ";":
            self.sequence()
            if texts[self.at] != ";":
                raise Unsure
        if self.take("of") or self.take("in"):
            self.sequence()
        else:
            for end in (";", ")"):
                self.expect(";")
                if texts[self.at] != end:
                    self.sequence()
        self.expect(")")
        self._statement()

    def _try(self) -> None:
        self.block()
        if self.take("catch"):
            if self.take("("):
                self.binding()
                self.annotation()
                self.expect(")")
            self.block()
        if self.take("finally"):
            self.block()

    def _switch(self) -> None:
        self._condition()
        self.expect("{")
        while not self.take("}"):
            if self.take("case"):
                self.expression(before_colon=True)
                self.expect(":")
            elif self.take("default"):
                self.expect(":")
            elif not self._declaration(self.at):
                self._statement()

    def _enum(self, is_top: bool, is_exported: bool) -> None:
        texts, output, start = self.texts, self.output, self.at
        is_constant = self.take("const")
        self.at += 1
        self.blank(start)
        declared, name = self.at, self.name()
        # Enums of one name merge, and Deno lets a constant one be used before it is declared.
        if name in self._enums or (is_constant and (self._has_run or not is_top)):
            raise Unsure
        self._enums.add(name)
        output[start] = ("var" if is_top else "let").ljust(len(texts[start]))
        self.expect("{")
        output[declared + 1] = f"=function({name}){{"
        members: list[str] = []
        numbers: list[str] = []
        count: int | None = 0
        while texts[self.at] != "}":
            at, member = self.at, self.key()
            if member[0] not in NAME_START or member in members or member == name:
                raise Unsure
            members.append(member)
            target = f'{name}["{member}"]'
            if texts[self.at] == "=" and texts[self.at + 1][0] in "\"'":
                self.at += 2
                output[at], count = target, None
            else:
                output[at] = f"{name}[{target}"
                if self.take("="):
                    count = self._enum_number(name, numbers)
                elif count is None:
                    raise Unsure
                else:
                    output[at] += f"={count}"
                output[self.at - 1] += f']="{member}"'
                numbers.append(member)
                count = None if count is None else count + 1
            if texts[self.at] != "}":
                self.expect(",")
                output[self.at - 1] = ";"
        first = f"{name}||{{}}" if is_top and not is_exported else "{}"
        output[self.at] = f";return {name}}}({first});"
        self.at += 1
        if is_constant:
            self._constant_enums[declared] = members

    def _enum_number(self, name: str, earlier: list[str]) -> int | None:
        """Read arithmetic on numbers and earlier members. Returns the value of a plain integer."""
        start = self.at
        self.expression()
        for at in range(start, self.at):
            text = self.texts[at]
            is_call = text == "(" and at > start and self.texts[at - 1] not in _ARITHMETIC - {")"}
            if text in earlier:
                self.output[at] = f"{name}.{text}"
            elif is_call or text[-1] == "n" or not (text in _ARITHMETIC or text[0].isdigit()):
                raise Unsure
        written = "".join(self.texts[start : self.at])
        return int(written) if written.removeprefix("-").isdigit() and len(written) < 15 else None
