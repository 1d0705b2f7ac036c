"""Walks through expressions and functions. Precedence is left to V8."""

from .tokens import END, LITERAL_START, NAME_START, RESERVED, Unsure, words
from .types import Types

_ASSIGNMENTS = words("= += -= *= /= %= **= <<= &= |= ^= &&= ||= ??=")
_BINARY = _ASSIGNMENTS | words("+ - * / % ** << & | ^ && || ?? == != === !== <= >= in instanceof")
_PREFIXES = words("! - + ~ typeof void delete new")
_VALUES = words("this super true false null")
_ENDS = words(") ] } , ; :") | {END}
# In `a + b as T * c`, the product takes in the sum. These bind no tighter than `as` does.
_AFTER_CAST = _ENDS | words("as satisfies ? && || ?? == != === !==")
_NEVER_IN_TYPES = words("; = && || ?? == != === !== * / % ++") | {END}
_MODIFIERS = words("public private protected readonly")


class Expressions(Types):
    _in_generator = False

    def block(self) -> None:
        raise NotImplementedError

    def class_(self, is_abstract: bool = False) -> None:
        raise NotImplementedError

    def body(self, is_generator: bool = False) -> None:
        outer, self._in_generator = self._in_generator, is_generator
        self.block()
        self._in_generator = outer

    def sequence(self) -> bool:
        is_call = self.expression()
        while self.texts[self.at] == ",":
            self.at += 1
            self.expression()
        return is_call

    def expression(self, before_colon: bool = False) -> bool:
        """Returns whether it ends with a call. Deno refuses to assign to one, and V8 does not.

        Most tokens pass through here, so the common ones are dealt with in place.
        """
        texts, at = self.texts, self.at
        while True:
            text = texts[at]
            is_call = is_arrow = False
            if text[0] in NAME_START and text not in RESERVED:
                at += 1
                is_arrow = texts[at] == "=>"
            elif text[0] in LITERAL_START or text in _VALUES:
                at += 1
            elif text in _PREFIXES:
                at += 1
                if text != "new" or texts[at] != ".":
                    continue
            elif text == "await":
                at += 1
                # Before anything else, V8 could take it for a variable.
                if texts[at][0] not in NAME_START or "\n" in self.spaces[at]:
                    raise Unsure
                continue
            elif text == "yield" and self._in_generator:
                at += 1
                if texts[at] in _ENDS or "\n" in self.spaces[at]:
                    self.at = at
                    return False
                at += texts[at] == "*"
                continue
            else:
                self.at = at
                is_arrow = text in ("(", "<", "async") and self._arrow_head(before_colon)
                is_call = not is_arrow and self._value()
                at = self.at
            if is_arrow:
                at += 1
                if texts[at] != "{":
                    continue
                self.at = at
                self.body()
                return False
            while True:
                text = texts[at]
                if text == ".":
                    if texts[at + 1][0] not in NAME_START and texts[at + 1][0] != "#":
                        raise Unsure
                    at += 2
                    is_call = False
                elif text in _ENDS:
                    self.at = at
                    return is_call
                elif text == "(":
                    self.at = at + 1
                    self.items(")")
                    at, is_call = self.at, True
                elif text in _BINARY:
                    if is_call and text in _ASSIGNMENTS:
                        raise Unsure
                    at += 1
                    break
                elif text == "[":
                    self.at = at + 1
                    self.sequence()
                    self.expect("]")
                    at, is_call = self.at, False
                else:
                    self.at = at
                    wants_operand = self._operator(is_call)
                    if self.at == at:
                        return is_call
                    at = self.at
                    if wants_operand:
                        break

    def items(self, closer: str) -> None:
        """The arguments of a call, or the elements of an array."""
        texts = self.texts
        while (text := texts[self.at]) != closer:
            if text != ",":
                if text == "...":
                    self.at += 1
                self.expression()
                if texts[self.at] == closer:
                    break
            self.expect(",")
        self.at += 1

    def binding(self) -> None:
        """A name, or a pattern of names."""
        closer = "]" if self.take("[") else "}" if self.take("{") else ""
        if not closer:
            self.name()
            return
        while not self.take(closer):
            if closer == "]" and self.take(","):
                continue
            is_rest = self.take("...")
            has_key = self.texts[self.at] == "[" or self.texts[self.at + 1] == ":"
            if closer == "}" and has_key and not is_rest:
                self.key()
                self.expect(":")
            self.binding()
            if self.take("="):
                self.expression()
            if self.texts[self.at] != closer:
                self.expect(",")

    def key(self) -> str:
        text = self.texts[self.at]
        self.at += 1
        if text == "[":
            self.expression()
            self.expect("]")
        elif text[0] not in NAME_START and text[0] not in LITERAL_START and text[0] != "#":
            raise Unsure
        return text

    def parameters(self, properties: list[str] | None = None) -> None:
        """What follows the `(`. A constructor passes a list, for its parameter properties."""
        texts = self.texts
        while texts[self.at] != ")":
            start = self.at
            if properties is not None and texts[start] in _MODIFIERS:
                self.at += 1 + (texts[start] != "readonly" and texts[start + 1] == "readonly")
                if any(map(self.starts_line, range(start + 1, self.at + 1))):
                    raise Unsure
                self.blank(start)
                properties.append(self.name())
            elif texts[start][0] in NAME_START:
                self.name()
            else:
                self.take("...")
                self.binding()
            is_optional = texts[start][0] in NAME_START and self.take("?")
            if is_optional:
                self.output[self.at - 1] = " "
            self.annotation()
            if not is_optional and self.take("="):
                self.expression()
            if texts[self.at] != ")":
                self.expect(",")
        self.at += 1

    def head(self, accessor: str = "") -> None:
        """What lies between the name of a function and its body."""
        if not accessor:
            self.type_parameters()
        start = self.at
        self.expect("(")
        if not accessor and self.texts[start + 1 : start + 3] == ("this", ":"):
            self.at += 1
            self.annotation()
            if self.texts[self.at] != ")":
                self.expect(",")
            self.blank(start + 1)
        self.parameters()
        if accessor != "set":
            self.return_type()
        elif self.texts[start + 2] == "?":
            raise Unsure

    def _arrow_head(self, before_colon: bool) -> bool:
        """Read up to an arrow function's `=>`, if this is one."""
        texts, start = self.texts, self.at
        if self.take("async"):
            if self.starts_line(self.at):
                raise Unsure
            if texts[self.at + 1] == "=>":
                return bool(self.name())
        if texts[self.at] == "<":
            self.type_parameters()
            # Without them, a line break could come straight after `return` or `async`.
            if any(map(self.starts_line, range(start + 1, self.at + 1))):
                raise Unsure
        elif texts[self.at] != "(":
            self.at = start
            return False
        else:
            after = self.after_brackets(self.at)
            if texts[after] != "=>" and (texts[after] != ":" or before_colon):
                # It takes more than this parser has to tell what `a ? (b) : c => d` means.
                if texts[after] == ":" and self._is_result_and_arrow(after):
                    raise Unsure
                self.at = start
                return False
        self.expect("(")
        self.parameters()
        closer = self.at - 1
        self.return_type()
        if texts[self.at] != "=>":
            raise Unsure
        # No line break may come between the bracket and the arrow.
        self.output[closer] = " "
        self.output[self.at - 1] = self.output[self.at - 1][1:] + ")"
        return True

    def _is_result_and_arrow(self, colon: int) -> bool:
        output, self.at = self.output.copy(), colon
        try:
            self.return_type()
        except Unsure:
            return False
        finally:
            self.output = output
        return self.texts[self.at] == "=>"

    def _value(self) -> bool:
        text = self.texts[self.at]
        self.at += 1
        if text == "(":
            is_call = self.sequence()
            self.expect(")")
            return is_call
        if text == "[":
            self.items("]")
        elif text == "{":
            self._object_literal()
        elif text[0] == "`":
            self._substitutions()
        elif text == "++" or text == "--":
            self._counter()
        elif text == "function" or (text == "async" and self.take("function")):
            is_generator = self.take("*")
            if self.texts[self.at][0] in NAME_START:
                self.name()
            self.head()
            self.body(is_generator)
        elif text == "class":
            self.class_()
        elif not (text[0] == "/" and len(text) > 2) and not (text[0] == "." and text[-1].isdigit()):
            raise Unsure
        return False

    def _counter(self) -> None:
        """What follows a `++` that comes first. It cannot be a call."""
        if not self.take("this"):
            self.name()
        while self.texts[self.at] in (".", "["):
            self.take(".")
            self.key()
        if self.texts[self.at] in ("(", "!", "<", "?.") or self.texts[self.at][0] == "`":
            raise Unsure

    def _operator(self, is_call: bool) -> bool:
        """Read an uncommon operator, if one is next. Returns whether an operand must follow."""
        texts, start = self.texts, self.at
        text = texts[start]
        if text == "<":
            return self._less_than()
        if text == ">":
            while texts[self.at] in (">", ">="):  # The pieces of a shift.
                self.at += 1
            if is_call and texts[self.at - 1] == ">=":
                raise Unsure
            return True
        if self.take("?"):
            self.expression(before_colon=True)
            self.expect(":")
            return True
        if self.take("?."):
            if texts[self.at] != "(":
                self.key()
        elif text[0] == "`":
            self.at += 1
            self._substitutions()
            if texts[self.at] in _ASSIGNMENTS:
                raise Unsure
        elif self.starts_line(start):
            pass
        elif self.take("!"):
            self.output[start] = " "
        elif self.take("++") or self.take("--"):
            if is_call or texts[self.at] in ("(", "[", "!") or texts[self.at][0] == "`":
                raise Unsure
            return self.take("<")
        elif self.take("as") or self.take("satisfies"):
            if not (text == "as" and self.take("const")):
                self.type()
            self.blank(start)
            text = texts[self.at]
            is_last = text[0] == "}" or (text[0] in NAME_START and self.starts_line(self.at))
            if text not in _AFTER_CAST and (text in _BINARY or not is_last):
                raise Unsure
        return False

    def _less_than(self) -> bool:
        """Erase the type arguments of a call. Returns True if this is a comparison instead."""
        texts, start = self.texts, self.at
        depth, may_branch = 0, False
        for text in texts[start + 1 : start + 500]:
            if text == ">":
                if not depth:
                    break
            elif text in ("(", "[", "{"):
                depth += 1
            elif text in (")", "]", "}"):
                depth -= 1
            may_branch |= text == "extends"
            ends = text in _NEVER_IN_TYPES or (text in ("?", ":") and not may_branch)
            if depth < 0 or (ends and not depth):
                self.at += 1
                return True
        self.type_arguments()
        text = texts[self.at]
        if text == "(":
            self.blank(start)
            return False
        # Type arguments cannot be followed by a value, as in `f(a < b, c > d)`.
        is_name = text[0] in NAME_START and text not in RESERVED and text not in _AFTER_CAST
        if self.starts_line(self.at) or not (is_name or text[0] in LITERAL_START):
            raise Unsure
        self.at = start + 1
        return True

    def _substitutions(self) -> None:
        """The rest of the template whose first piece has just been read."""
        while self.texts[self.at - 1][-1] != "`":
            self.sequence()
            if self.texts[self.at][0] != "}" or self.texts[self.at] == "}":
                raise Unsure
            self.at += 1

    def _object_literal(self) -> None:
        texts = self.texts
        while (text := texts[self.at]) != "}":
            after = texts[self.at + 1]
            if text == "...":
                self.at += 1
                self.expression()
            elif after == "," or after == "}":
                self.name()
            else:
                has_prefix = text in ("get", "set", "async") and after not in (":", "(", "<")
                self.at += has_prefix
                is_generator = self.take("*")
                self.key()
                if not (has_prefix or is_generator) and self.take(":"):
                    self.expression()
                else:
                    self.head(text if has_prefix and text != "async" else "")
                    self.body(is_generator)
            if texts[self.at] != "}":
                self.expect(",")
        self.at += 1
