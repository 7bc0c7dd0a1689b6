"""Following a shell by the marks that it puts around prompts and commands (OSC 133)."""

import dataclasses


@dataclasses.dataclass
class Shell:
    """Positions are offsets in the output."""

    has_marks: bool = False
    at_prompt: bool = False
    prompt_at: int = -1
    """Where the last new prompt ended. One that is only drawn again does not count."""
    ended_at: int = -1
    exit_code: int | None = None
    """None at a continuation prompt."""
    is_drawing_prompt: bool = False

    def mark(self, text: bytes, start: int, end: int) -> None:
        kind, *parameters = text.split(b";")
        self.has_marks = True
        if kind == b"D":
            code = b"".join(parameters[:1])
            self.exit_code, self.ended_at, self.is_drawing_prompt = int(code) if code.isdigit() else None, start, True
            self.at_prompt = False
        elif kind == b"A" and not self.is_drawing_prompt and (b"k=s" in parameters or not self.at_prompt):
            self.exit_code, self.is_drawing_prompt, self.at_prompt = None, True, False
        elif kind == b"B" and self.is_drawing_prompt:
            self.prompt_at, self.at_prompt, self.is_drawing_prompt = end, True, False
        elif kind == b"C":
            self.at_prompt = self.is_drawing_prompt = False
