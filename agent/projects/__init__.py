"""Projects, and the working folder of each session: a project's folder, a git worktree, or a scratch folder.

Start with `workdir_manager.py`. `registry.py` says who may work in which project.
"""
