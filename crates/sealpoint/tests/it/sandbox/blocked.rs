//! What the owner and the agent are told about files that the sandbox lacks.

use super::Scene;

#[test]
fn a_failed_command_names_the_flag_that_lets_it_work() {
    let scene = Scene::new();
    let (notes, file) = (scene.path("user/notes"), scene.path("user/notes/a"));
    for (script, flag, path) in
        [("cat ~/notes/a", "--read", file), ("touch ../notes/b", "--write", notes)]
    {
        let path = path.to_str().unwrap();
        scene.confined(&[], script).exits(1).says(&format!("{flag} {path} "));
        assert_eq!(scene.confined(&[flag, path], script).ok().stderr, "");
    }
    scene.confined(&["--read", "../notes"], "rm ../notes/a").exits(1).says("can't write to");
    scene.confined(&[], "cat ~/.netrc").exits(1).says("with the credentials in it");

    let script = "cat ./missing /dev/null ~/.local/share/sealpoint/vault; /bin/false";
    scene.confined(&[], script).exits(1).says("If the sandbox lacks a file: --read PATH");
    scene.confined(&[], "cat ~/SANDBOX.txt").ok().says("user/project").says("--write PATH");
}
