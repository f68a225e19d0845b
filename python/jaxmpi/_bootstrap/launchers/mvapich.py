from .launcher import Launcher


class Mvapich(Launcher):
    name = "mvapich"
    title = "MVAPICH's mpirun_rsh"
    rank_variables = ("MV2_COMM_WORLD_RANK",)
    size_variable = "MV2_COMM_WORLD_SIZE"
    local_rank_variable = "MV2_COMM_WORLD_LOCAL_RANK"
    node_size_variable = "MV2_COMM_WORLD_LOCAL_SIZE"
    required = (size_variable, local_rank_variable)
    programs = ("mpispawn",)
    protocol = "pmi"


class Mvapich3(Mvapich):
    rank_variables = ("MVP_COMM_WORLD_RANK",)
    size_variable = "MVP_COMM_WORLD_SIZE"
    local_rank_variable = "MVP_COMM_WORLD_LOCAL_RANK"
    node_size_variable = "MVP_COMM_WORLD_LOCAL_SIZE"
    required = (size_variable, local_rank_variable)
