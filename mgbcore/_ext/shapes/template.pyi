from typing import final

@final
class Template:
    def __len__(self) -> int: ...
