"""Reads past types. Whoever asks for one erases it."""

from .tokens import LITERAL_START, NAME_START, RESERVED, Tokens, Unsure, words

_SIMPLE = words("""any bigint boolean false never null number object string symbol this true
    undefined unknown void""")
_NOT_NAMES = RESERVED | _SIMPLE | words("abstract asserts infer intrinsic keyof readonly unique")


class Types(Tokens):
    def annotation(self) -> None:
        """Erase `: T`, if it is next."""
        start = self.at
        if self.texts[start] == ":":
            self.at += 1
            self.type()
            self.blank(start)

    def return_type(self) -> None:
        """Erase `: T` or `: x is T`, if it is next."""
        start = self.at
        if self.texts[start] == ":":
            self.at += 1
            self._result()
            self.blank(start)

    def type_name(self) -> None:
        text = self.texts[self.at]
        if text[0] not in NAME_START or text in _NOT_NAMES:
            raise Unsure
        self.at += 1

    def type_parameters(self) -> None:
        """Erase `<T extends U = V>`, if it is next."""
        start = self.at
        if self.texts[start] != "<":
            return
        self.at += 1
        while True:
            self.type_name()
            if self.take("extends"):
                self.type()
            if self.take("="):
                self.type()
            if not self.take(",") or self.texts[self.at] == ">":
                break
        self.expect(">")
        self.blank(start)

    def type_arguments(self) -> None:
        self.expect("<")
        self.type()
        while self.take(","):
            self.type()
        self.expect(">")

    def reference(self) -> None:
        self.type_name()
        while self.take("."):
            self.name()
        if self.texts[self.at] == "<":
            if self.starts_line(self.at):
                raise Unsure
            self.type_arguments()

    def signature(self, before_result: str = ":") -> None:
        """The parameters and result of a function that has no body."""
        self.type_parameters()
        self.expect("(")
        if self.take("this"):
            self.expect(":")
            self.type()
            if self.texts[self.at] != ")":
                self.expect(",")
        while not self.take(")"):
            is_rest = self.take("...")
            self.name()
            if not is_rest:
                self.take("?")
            if self.take(":"):
                self.type()
            if is_rest or not self.take(","):
                self.expect(")")
                break
        if self.take(before_result):
            self._result()
        elif before_result == "=>":
            raise Unsure

    def type(self, may_branch: bool = True) -> None:
        texts = self.texts
        text = texts[self.at]
        if text == "<" or text == "new" or (text == "(" and self._starts_function()):
            self.take("new")
            self.signature("=>")
            return
        if text == "|" or text == "&":
            self.at += 1
        while True:
            if texts[self.at] in _SIMPLE:
                self.at += 1
            else:
                self._operand()
            while (text := texts[self.at]) == "[" and "\n" not in self.spaces[self.at]:
                self.at += 1
                if not self.take("]"):
                    self.type()
                    self.expect("]")
            if text != "|" and text != "&":
                break
            self.at += 1
        if text == "extends" and may_branch and not self.starts_line(self.at):
            self.at += 1
            self.type(may_branch=False)
            self.expect("?")
            self.type()
            self.expect(":")
            self.type()

    def members(self) -> None:
        """The body of an interface, or of an object's type."""
        texts = self.texts
        self.expect("{")
        while texts[self.at] != "}":
            text = texts[self.at]
            if text == "(" or text == "<":
                self.signature()
            elif text == "readonly" and texts[self.at + 1] not in (":", "?", "(", "<"):
                self.at += 1
                if self.starts_line(self.at):
                    raise Unsure
                self._member(may_be_method=False)
            else:
                self._member(may_be_method=True)
            if texts[self.at] == ";" or texts[self.at] == ",":
                self.at += 1
            elif texts[self.at] != "}" and not self.starts_line(self.at):
                raise Unsure
        self.at += 1

    def index_signature(self) -> None:
        self.expect("[")
        self.name()
        self.expect(":")
        self.type()
        self.expect("]")
        self.expect(":")
        self.type()

    def _member(self, may_be_method: bool) -> None:
        text = self.texts[self.at]
        if text == "[" and self.texts[self.at + 2] == ":":
            self.index_signature()
            return
        if text[0] in NAME_START:
            self.at += 1
        elif self.take("["):
            self.name()
            while self.take("."):
                self.name()
            self.expect("]")
        else:
            self._literal()
        self.take("?")
        if self.take(":"):
            self.type()
        elif may_be_method:
            self.signature()
        else:
            raise Unsure

    def _result(self) -> None:
        texts = self.texts
        asserts = self.take("asserts")
        if asserts or (texts[self.at + 1] == "is" and not self.starts_line(self.at + 1)):
            if asserts and self.starts_line(self.at):
                raise Unsure
            if not self.take("this"):
                self.name()
            if self.starts_line(self.at) or not self.take("is"):
                return
        self.type()

    def _starts_function(self) -> bool:
        first, second, third = self.texts[self.at + 1 : self.at + 4]
        if first[0] in NAME_START:
            return second in (":", ",", "?", "=") or (second == ")" and third == "=>")
        if first in ("{", "["):  # A pattern, perhaps, which `signature` gives up on.
            return self.texts[self.after_brackets(self.at)] == "=>"
        return first in (")", "...")

    def _operand(self) -> None:
        text = self.texts[self.at]
        if text[0] in NAME_START and text not in _NOT_NAMES:
            self.reference()
        elif text == "{":
            self._object()
        elif self.take("["):
            self._tuple()
        elif self.take("("):
            self.type()
            self.expect(")")
        elif self.take("keyof") or self.take("readonly"):
            if self.texts[self.at] in _SIMPLE:
                self.at += 1
            else:
                self._operand()
        elif self.take("typeof"):
            self.name()
            while self.take("."):
                self.name()
        elif self.take("unique"):
            self.expect("symbol")
        elif self.take("infer"):
            self.type_name()
            if self.texts[self.at] in ("extends", "["):
                raise Unsure
        elif text[0] == "`":
            self._template()
        elif self.take("-") and not self.texts[self.at][0].isdigit():
            raise Unsure
        else:
            self._literal()

    def _literal(self) -> None:
        text = self.texts[self.at]
        if text[0] not in LITERAL_START or "\\u" in text or "\\x" in text or "\n" in text:
            raise Unsure
        self.at += 1

    def _template(self) -> None:
        while "\n" not in (text := self.texts[self.at]) and "\\" not in text:
            self.at += 1
            if text[-1] == "`":
                return
            self.type()
            if self.texts[self.at][0] != "}" or self.texts[self.at] == "}":
                break
        raise Unsure

    def _tuple(self) -> None:
        has_optional = False
        while not self.take("]"):
            is_rest = self.take("...")
            after = self.texts[self.at + 1 : self.at + 3]
            if after[0] == ":" or after == ("?", ":"):
                self.name()
                is_optional = self.take("?")
                self.expect(":")
                self.type()
            else:
                self.type()
                is_optional = self.take("?")
            if is_optional if is_rest else has_optional and not is_optional:
                raise Unsure
            has_optional |= is_optional
            if self.texts[self.at] != "]":
                self.expect(",")

    def _object(self) -> None:
        start = self.at
        self.at += 1
        if self.take("+") or self.take("-"):
            self.expect("readonly")
        else:
            self.take("readonly")
        if not (self.take("[") and self.texts[self.at + 1] == "in"):
            self.at = start
            self.members()
            return
        self.type_name()
        self.at += 1
        self.type()
        if self.take("as"):
            self.type()
        self.expect("]")
        if self.take("+") or self.take("-"):
            self.expect("?")
        else:
            self.take("?")
        self.expect(":")
        self.type()
        self.take(";")
        self.expect("}")
