"""Why an action was not done, where the configuration itself is not at fault."""

from headrace.contract import Misconfigured


class Forbidden(Misconfigured):
    pass


class Conflict(Misconfigured):
    pass


class AlreadyExists(Conflict):
    pass


class NotFound(Misconfigured):
    def __init__(self, kind: str, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind
