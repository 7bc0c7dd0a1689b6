"""Following a shell by the marks that it puts around prompts and commands (OSC 133)."""

import dataclasses


@dataclasses.dataclass
class Shell:
    """A shell's state, as its prompt marks show it. Positions are offsets in the output."""

    has_marks: bool = False
    at_prompt: bool = False
    prompt_at: int = -1
    """Where the last new prompt ended. One that is only drawn again does not count."""
    ended_at: int = -1
    exit_code: int | None = None
    wants_more: bool = False
    """The prompt asks for the rest of a command."""
    is_drawing_prompt: bool = False

    def mark(self, text: bytes, start: int, end: int) -> None:
        kind, *parameters = text.split(b";")
        self.has_marks = True
        begins_prompt = kind == b"A" and not self.is_drawing_prompt and (b"k=s" in parameters or not self.at_prompt)
        if kind == b"D" or begins_prompt:
            self.exit_code = None
            self.ended_at = start
            self.wants_more = b"k=s" in parameters
            self.at_prompt = False
            self.is_drawing_prompt = True
        code = b"".join(parameters[:1]).removeprefix(b"status=")
        if kind in b"AD" and self.is_drawing_prompt and code.isdigit():
            self.exit_code = int(code)
        elif kind == b"B" and self.is_drawing_prompt:
            self.prompt_at = end
            self.at_prompt = True
            self.is_drawing_prompt = False
        elif kind == b"C":
            self.at_prompt = self.is_drawing_prompt = False
