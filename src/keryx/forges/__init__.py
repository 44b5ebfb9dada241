"""Pull requests and issues on GitHub, GitLab, Gitea and Forgejo, through their APIs."""
