"""What a cell needs when it has no namespaces: the inner half of the `confined` back end.

Each Landlock domain lies inside the one before. A process can signal and inspect only those in
its own domain and in the ones inside it.

    reaper, supervisor    can also read /proc
    warm parent           no /proc and no TCP; the seccomp filters start here
    child                 the same, but cannot reach the parent
"""
