from .launcher import Launcher


class Jsrun(Launcher):
    """The launcher of IBM's LSF. Its ranks start MPI through PMIx."""

    name = "jsrun"
    title = "jsrun"
    rank_variables = ("JSM_NAMESPACE_RANK",)
    size_variable = "JSM_NAMESPACE_SIZE"
    local_rank_variable = "JSM_NAMESPACE_LOCAL_RANK"
    node_size_variable = "JSM_NAMESPACE_LOCAL_SIZE"
    required = (size_variable, local_rank_variable)
    programs = ("jsmd",)
