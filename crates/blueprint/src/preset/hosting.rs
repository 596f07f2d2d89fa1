//! A preset for a server of the owner's own.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::http::base::BaseUrl;
use sealpoint_core::name::Invalid;

use super::Preset;

/// The host in the file of a preset that has no hosted service.
const NO_HOST: &str = "https://self-hosted.invalid";
/// GitHub Enterprise Server has below one host what github.com has on three. GraphQL is below `/api`.
const GITHUB_PATHS: [&str; 4] = ["/api/v3", "/api/uploads", "/api", ""];
/// Where `gh` looks for the token of another host than github.com.
const GITHUB_PLACEHOLDERS: [&str; 2] = ["GH_ENTERPRISE_TOKEN=ghp_", "GITHUB_ENTERPRISE_TOKEN=ghp_"];

impl Preset {
    pub fn needs_url(&self) -> bool {
        self.actions.iter().flat_map(Action::origins).any(|origin| origin == NO_HOST)
    }

    /// For the server at `url`, which may end in the path of its API, or else for the hosted service.
    pub fn at(mut self, url: Option<&str>) -> Result<Self, Invalid> {
        let name = self.name.clone();
        let Some(url) = url else {
            if !self.needs_url() {
                return Ok(self);
            }
            return Err(Invalid(format!(
                "the preset {name} has no hosted service, so it needs --url with your server's \
                 address: `sp action add {name} --url https://git.example.com`"
            )));
        };
        let given: BaseUrl = url.parse()?;
        // As in `/v1/models`: SDKs count the version as part of the base, and presets don't.
        let first = self.example().and_then(|path| path.split('/').nth(1));
        let version = first.filter(|it| it.starts_with('v')).map(|it| format!("/{it}"));
        for action in &mut self.actions {
            let Target::Http(target) = &mut action.target else { continue };
            let mut paths: Vec<_> = target.urls.iter().map(|it| it.path().to_string()).collect();
            paths.dedup();
            let is_hosted = target.origins().contains(&given.origin_pattern());
            if name == "github" && !is_hosted {
                paths = GITHUB_PATHS.map(String::from).into();
                let placeholders = GITHUB_PLACEHOLDERS.iter().map(|it| it.parse());
                target.placeholders = placeholders.collect::<Result<_, _>>()?;
                action.about = Some(
                    "GitHub Enterprise Server: REST, GraphQL, release uploads and git. Paths are as \
                     in GET /user; /api/graphql and /api/uploads take a whole url."
                        .into(),
                );
            }
            let (api, path) = (paths.first().map_or("", String::as_str), given.path().to_string());
            let path = version.as_ref().and_then(|it| path.strip_suffix(it)).unwrap_or(&path);
            let root = path.strip_suffix(api).unwrap_or(path);
            if is_hosted && root.is_empty() {
                continue;
            }
            let urls =
                paths.iter().map(|it| format!("{}{root}{it}", given.origin_pattern()).parse());
            target.urls = urls.collect::<Result<_, _>>()?;
            action.about = action.about.take().map(|about| about.replace("GitLab.com", "GitLab"));
        }
        Ok(self)
    }
}
