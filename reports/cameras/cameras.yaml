# The Push-T file is Diffusion Policy's store, with all 206 episodes. Tuning used seed 0.
datasets: [lift-mixed, runs/data/pusht_cchi_v7_replay.zarr, runs/data/square-human.hdf5]
scale: 0.3333333333333333
seeds: 10
curve_episodes: 10
methods:
  Lift from pixels:
    datasets: lift-mixed
    keys: [agentview_image, robot0_eef_pos, robot0_eef_quat, robot0_gripper_qpos]
    sweep: true
  Push-T from pixels:
    datasets: runs/data/pusht_cchi_v7_replay.zarr
    task: pusht
    keys: [pixels, agent_pos]
    sweep: true
  Square from pixels:
    datasets: runs/data/square-human.hdf5
    keys: [agentview_image, robot0_eye_in_hand_image, robot0_eef_pos, robot0_eef_quat, robot0_gripper_qpos]
    sweep: true
    shifts: [lighting, colours, cameras, all]
