from icl.core.spending import SpendingFile as SpendingFile  # shim
