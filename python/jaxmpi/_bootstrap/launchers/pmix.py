from .launcher import Launcher


class Pmix(Launcher):
    name = "pmix"
    title = "a PMIx launcher"
    rank_variables = ("PMIX_RANK",)
    required = ("PMIX_NAMESPACE",)  # prterun-node7-6128@1
    programs = ("prterun", "prted", "prte")

    def is_present(self) -> bool:
        has_server = any(name.startswith("PMIX_SERVER_URI") for name in self.environ)
        return has_server and super().is_present()
