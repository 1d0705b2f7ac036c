"""What a cell needs to fork a tool's calls from its setup, several at once.

    supervisor          its first thread serves the template, and one more serves each lane
    warm parent         waits for the template to end
    template            ran the setup, and is kept stopped
    a lane's parent     forked from the template; it forks one child at a time
    child               runs one call, in the lane's folders and in a Landlock domain of its own

Calls share memory only by forking from one process, so they must share its sandbox. To the server,
each lane is a cell. From the template down, every process has run the tool's code.
"""
